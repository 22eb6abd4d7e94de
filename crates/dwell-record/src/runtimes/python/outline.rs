//! The classes and functions of a source file. Until 3.10 a code object has its bare name alone.

/// A `def` or a `class`.
struct Scope {
    /// That of its first decorator, if it has any.
    first_line: u32,
    body: std::ops::Range<u32>,
    name: String,
    /// What qualifies its own name, and what those inside it.
    outer: String,
    inner: String,
}

#[derive(Default)]
pub struct Outline(Vec<Scope>);

impl Outline {
    pub fn of(source: &str) -> Self {
        let (mut scopes, mut open) = (Vec::<Scope>::new(), Vec::<(usize, usize)>::new());
        let mut decorated = None;
        for (lines, text) in statements(source) {
            let code = text.trim_start();
            let indent = text.len() - code.len();
            while let Some((_, ended)) = open.pop_if(|(own, _)| *own >= indent) {
                scopes[ended].body.end = lines.start;
            }
            let first_line = decorated.take().unwrap_or(lines.start);
            let mut words =
                code.split(|it: char| it.is_ascii() && !it.is_ascii_alphanumeric() && it != '_');
            let mut word = || words.find(|word| !word.is_empty() && *word != "async");
            match (code.starts_with(['a', 'c', 'd']).then(&mut word).flatten(), word()) {
                // The interpreter allows a hundred levels.
                (Some(keyword @ ("def" | "class")), Some(name))
                    if open.len() < 100 && name.len() < 256 =>
                {
                    let outer =
                        open.last().map_or("", |&(_, index)| &scopes[index].inner).to_owned();
                    let inner = format!(
                        "{outer}{name}.{}",
                        if keyword == "def" { "<locals>." } else { "" }
                    );
                    open.push((indent, scopes.len()));
                    scopes.push(Scope {
                        first_line,
                        body: lines.end..u32::MAX,
                        name: name.into(),
                        outer,
                        inner,
                    });
                }
                _ if code.starts_with('@') => decorated = Some(first_line),
                _ => {}
            }
        }
        Self(scopes)
    }

    /// `None` unless the source has that name at that line, as one that has changed since has not.
    /// A lambda or a comprehension goes by the function or class around it.
    pub fn qualified(&self, name: &str, first_line: u32) -> Option<String> {
        let prefix = match name.starts_with('<') {
            true => &self.0.iter().rfind(|scope| scope.body.contains(&first_line))?.inner,
            false => {
                &self
                    .0
                    .iter()
                    .find(|scope| scope.first_line == first_line && scope.name == name)?
                    .outer
            }
        };
        Some(format!("{prefix}{name}"))
    }
}

/// Each logical line that is not blank or a comment, with the numbers of its physical ones.
fn statements(source: &str) -> impl Iterator<Item = (std::ops::Range<u32>, &str)> {
    let (mut rest, mut line) = (source, 1u32);
    let all = std::iter::from_fn(move || {
        let (text, after) = rest
            .split_at_checked(statement_length(rest.as_bytes()))
            .filter(|_| !rest.is_empty())?;
        let first = line;
        (rest, line) = (after, line.saturating_add(text.lines().count() as u32));
        Some((first..line, text))
    });
    all.filter(|(_, text)| text.trim_start().chars().next().is_some_and(|first| first != '#'))
}

/// Up to and with the first end of a line outside brackets and strings.
fn statement_length(text: &[u8]) -> usize {
    let (mut at, mut depth, mut quote) = (0, 0usize, None::<&[u8]>);
    while let Some(&byte) = text.get(at) {
        let rest = &text[at..];
        at += 1;
        match (quote, byte) {
            (_, b'\\') => at += if rest.starts_with(b"\\\r\n") { 2 } else { 1 },
            (Some(end), _) if rest.starts_with(end) => (at, quote) = (at + end.len() - 1, None),
            (Some(_), _) => {}
            (None, b'"' | b'\'') => {
                let length = if rest.starts_with(&[byte; 3]) { 3 } else { 1 };
                (at, quote) = (at + length - 1, Some(&rest[..length]));
            }
            (None, b'#') => at += rest.iter().skip(1).take_while(|&&byte| byte != b'\n').count(),
            (None, b'(' | b'[' | b'{') => depth += 1,
            (None, b')' | b']' | b'}') => depth = depth.saturating_sub(1),
            (None, b'\n') if depth == 0 => return at,
            _ => {}
        }
    }
    text.len()
}
