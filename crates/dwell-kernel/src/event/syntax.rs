//! The shape of an event list, before any name is looked up.
//!
//! ```text
//! list  = item ("," item)*
//! item  = event | [NAME] "{" event ("," event)* "}" [":" MODIFIERS]
//! event = HEAD ["/" terms "/" [":"] MODIFIERS]
//! terms = [term ("," term)*]
//! term  = KEY ["=" (VALUE | "'" TEXT "'")]
//! ```
//!
//! A head is a name with any colon-separated parts: `cycles:u`, `sched:sched_switch`,
//! `mem:0x1000/8:w`.

pub enum Item<'a> {
    Event(EventText<'a>),
    Group { name: Option<&'a str>, members: Vec<EventText<'a>>, modifiers: &'a str },
}

pub struct EventText<'a> {
    /// All of it, as typed.
    pub text: &'a str,
    pub head: &'a str,
    /// What stands between the slashes, if there are any.
    pub terms: Option<&'a str>,
    /// What follows the closing slash.
    pub modifiers: &'a str,
}

#[derive(Clone, Copy)]
pub struct Term<'a> {
    pub key: &'a str,
    pub value: Option<&'a str>,
}

pub fn items(text: &str) -> Result<Vec<Item<'_>>, String> {
    let mut cursor = Cursor(text);
    let mut items = Vec::new();
    loop {
        items.push(cursor.item()?);
        if !cursor.eat(',') {
            return match cursor.0 {
                "" => Ok(items),
                rest => Err(format!("expected a comma before '{rest}'")),
            };
        }
    }
}

pub fn terms(text: &str) -> Result<Vec<Term<'_>>, String> {
    let mut cursor = Cursor(text.trim());
    let mut terms = Vec::new();
    while !cursor.0.is_empty() {
        let key = cursor.take_until(&['=', ',']).trim();
        if key.is_empty() || key.contains('/') {
            return Err("a term lacks its name".into());
        }
        let value = cursor.eat('=').then(|| {
            let value = cursor.take_until(&[',']).trim();
            value.strip_prefix('\'').and_then(|v| v.strip_suffix('\'')).unwrap_or(value)
        });
        terms.push(Term { key, value });
        cursor.eat(',');
    }
    Ok(terms)
}

/// A decimal number, or a hexadecimal one after `0x`.
pub fn number(text: &str) -> Option<u64> {
    match text.strip_prefix("0x").or_else(|| text.strip_prefix("0X")) {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => text.parse().ok(),
    }
}

/// Whether `text` matches a shell pattern with `*`, `?` and `[...]`.
pub fn glob(pattern: &str) -> impl Fn(&str) -> bool + use<> {
    let mut expression = String::from("^");
    let mut in_class = false;
    for c in pattern.chars() {
        match c {
            '*' if !in_class => expression.push_str(".*"),
            '?' if !in_class => expression.push('.'),
            '[' if !in_class => expression.push('['),
            '!' | '^' if in_class && expression.ends_with('[') => expression.push('^'),
            ']' | '-' if in_class => expression.push(c),
            _ => expression.push_str(&regex_lite::escape(c.encode_utf8(&mut [0; 4]))),
        }
        in_class = (in_class || c == '[') && c != ']';
    }
    let regex = regex_lite::Regex::new(&(expression + "$")).ok();
    move |text| regex.as_ref().is_some_and(|regex| regex.is_match(text))
}

pub fn is_glob(text: &str) -> bool {
    text.contains(['*', '?', '['])
}

struct Cursor<'a>(&'a str);

impl<'a> Cursor<'a> {
    fn item(&mut self) -> Result<Item<'a>, String> {
        let mut ahead = Cursor(self.0);
        let name = ahead.take_until(&['{', ',', '/', ':']).trim();
        if !ahead.eat('{') {
            return self.event().map(Item::Event);
        }
        *self = ahead;
        let mut members = vec![self.event()?];
        while self.eat(',') {
            members.push(self.event()?);
        }
        if !self.eat('}') {
            let nested = self.0.starts_with('{');
            return Err(if nested { "groups do not nest" } else { "a group lacks its '}'" }.into());
        }
        let modifiers = if self.eat(':') { self.take_until(&[',']).trim() } else { "" };
        Ok(Item::Group { name: Some(name).filter(|name| !name.is_empty()), members, modifiers })
    }

    fn event(&mut self) -> Result<EventText<'a>, String> {
        const ENDS: &[char] = &[',', '{', '}', '/'];
        let start = self.0.trim_start();
        self.0 = start;
        let consumed = |cursor: &Self| start[..start.len() - cursor.0.len()].trim_end();
        self.take_until(ENDS);
        // In `mem:ADDRESS/LENGTH` the slash opens no terms.
        if start.starts_with("mem:")
            && let Some(length) = self.0.strip_prefix('/')
            && length.starts_with(|c: char| c.is_ascii_digit())
        {
            self.0 = length;
            self.take_until(ENDS);
        }
        let head = consumed(self);
        if head.is_empty() {
            let nested = self.0.starts_with('{');
            return Err(if nested { "groups do not nest" } else { "a name is missing" }.into());
        }
        let (mut terms, mut modifiers) = (None, "");
        if self.eat('/') {
            terms = Some(self.take_until(&['/']));
            if !self.eat('/') {
                return Err("the terms lack their closing '/', as in cpu/event=0x3c/".into());
            }
            self.eat(':');
            modifiers = self.take_until(ENDS).trim();
        }
        Ok(EventText { text: consumed(self), head, terms, modifiers })
    }

    /// The text before the first of `stops` that is outside single quotes.
    fn take_until(&mut self, stops: &[char]) -> &'a str {
        let mut quoted = false;
        let end = self.0.find(|c| {
            quoted ^= c == '\'';
            !quoted && stops.contains(&c)
        });
        let (taken, rest) = self.0.split_at(end.unwrap_or(self.0.len()));
        self.0 = rest;
        taken
    }

    fn eat(&mut self, expected: char) -> bool {
        self.0 = self.0.trim_start();
        self.0.strip_prefix(expected).map(|rest| self.0 = rest).is_some()
    }
}
