//! The C tokens of a `print fmt`.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Token<'a> {
    Name(&'a str),
    /// With its prefix and suffix.
    Number(&'a str),
    /// Between the quotes, escapes and all.
    String(&'a str),
    Character(u8),
    Mark(&'a str),
}

const PAIRS: [&str; 9] = ["->", "<<", ">>", "<=", ">=", "==", "!=", "&&", "||"];

pub(super) fn tokens(mut text: &str) -> Option<Vec<Token<'_>>> {
    let mut tokens = Vec::new();
    loop {
        text = text.trim_start();
        let Some(&first) = text.as_bytes().first() else { return Some(tokens) };
        let word = text.bytes().take_while(|&b| b.is_ascii_alphanumeric() || b == b'_').count();
        let (token, length) = match first {
            b'0'..=b'9' => (Token::Number(&text[..word]), word),
            _ if word > 0 => (Token::Name(&text[..word]), word),
            b'"' | b'\'' => {
                let end = closing_quote(text.as_bytes())?;
                let inside = &text[1..end];
                let token = match first {
                    b'"' => Token::String(inside),
                    _ => Token::Character(*unescape(inside).first()?),
                };
                (token, end + 1)
            }
            _ => {
                let length = if PAIRS.iter().any(|pair| text.starts_with(pair)) { 2 } else { 1 };
                (Token::Mark(text.get(..length)?), length)
            }
        };
        tokens.push(token);
        text = &text[length..];
    }
}

fn closing_quote(text: &[u8]) -> Option<usize> {
    let mut at = 1;
    while *text.get(at)? != text[0] {
        at += if text[at] == b'\\' { 2 } else { 1 };
    }
    Some(at)
}

pub(super) fn unescape(text: &str) -> Vec<u8> {
    let mut out = Vec::with_capacity(text.len());
    let mut bytes = text.bytes();
    while let Some(byte) = bytes.next() {
        out.push(match byte {
            b'\\' => match bytes.next() {
                Some(b'n') => b'\n',
                Some(b't') => b'\t',
                Some(b'r') => b'\r',
                Some(b'0') => 0,
                Some(other) => other,
                None => b'\\',
            },
            _ => byte,
        });
    }
    out
}
