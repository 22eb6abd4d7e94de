//! The trace's description, in CTF's own language.

use std::fmt::Write;

use dwell_format::text::printable;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Type {
    U32,
    S32,
    Hex32,
    U64,
    S64,
    Hex64,
    String,
}

impl Type {
    fn name(self) -> &'static str {
        match self {
            Self::U32 => "uint32_t",
            Self::S32 => "int32_t",
            Self::Hex32 => "hex32_t",
            Self::U64 => "uint64_t",
            Self::S64 => "int64_t",
            Self::Hex64 => "hex64_t",
            Self::String => "string",
        }
    }

    pub fn is_wide(self) -> bool {
        matches!(self, Self::U64 | Self::S64 | Self::Hex64)
    }
}

const RESERVED: [&str; 35] = [
    "align",
    "callsite",
    "char",
    "clock",
    "const",
    "double",
    "enum",
    "env",
    "event",
    "float",
    "floating_point",
    "int",
    "integer",
    "long",
    "short",
    "signed",
    "stream",
    "string",
    "struct",
    "trace",
    "typealias",
    "typedef",
    "unsigned",
    "variant",
    "void",
    "_Bool",
    "_Complex",
    "_Imaginary",
    "uint8_t",
    "uint32_t",
    "int32_t",
    "hex32_t",
    "uint64_t",
    "int64_t",
    "hex64_t",
];

/// The fields of one kind of event.
pub(super) struct Class {
    name: String,
    /// As a reader sees them: it takes one leading underscore off.
    field_names: Vec<String>,
    declarations: String,
}

impl Class {
    pub fn new(name: &str) -> Self {
        Self { name: name.to_owned(), field_names: Vec::new(), declarations: String::new() }
    }

    pub fn add(&mut self, name: &str, of: Type) {
        self.declare(name, of, "");
    }

    pub fn add_array(&mut self, name: &str, of: Type, length: u32) {
        self.declare(name, of, &format!("[{length}]"));
    }

    /// A 32-bit count, then that many elements.
    pub fn add_sequence(&mut self, count: &str, name: &str, of: Type) {
        let count = self.declare(count, Type::U32, "");
        self.declare(name, of, &format!("[{count}]"));
    }

    /// Returns the identifier, which is `name` unless that is malformed, reserved or taken.
    fn declare(&mut self, name: &str, of: Type, suffix: &str) -> String {
        let mut base = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        if RESERVED.contains(&base.as_str()) || base.starts_with(|c: char| c.is_ascii_digit()) {
            base.insert(0, '_');
        }
        let visible =
            |identifier: &str| identifier.strip_prefix('_').unwrap_or(identifier).to_owned();
        let (mut identifier, mut copies) = (base.clone(), 0);
        while identifier == "_" || self.field_names.contains(&visible(&identifier)) {
            copies += 1;
            identifier = format!("{base}_dupl_{copies}");
        }
        self.field_names.push(visible(&identifier));
        let _ = writeln!(self.declarations, "\t\t{} {identifier}{suffix};", of.name());
        identifier
    }
}

pub(super) struct Clock {
    pub description: &'static str,
    /// Nanoseconds from the epoch to the clock's zero.
    pub offset: u64,
}

/// Event ids are positions in `classes`.
pub(super) fn describe<'a>(
    uuid: [u8; 16],
    environment: &[(&str, String)],
    clock: &Clock,
    classes: impl Iterator<Item = &'a Class>,
) -> String {
    let mut out = String::from("/* CTF 1.8 */\n\n");
    out.push_str("typealias integer { size = 8; align = 8; signed = false; } := uint8_t;\n");
    for of in [Type::U32, Type::S32, Type::Hex32, Type::U64, Type::S64, Type::Hex64] {
        let size = if of.is_wide() { 64 } else { 32 };
        let signed = matches!(of, Type::S32 | Type::S64);
        let base = if matches!(of, Type::Hex32 | Type::Hex64) { 16 } else { 10 };
        let _ = writeln!(
            out,
            "typealias integer {{ size = {size}; align = 8; signed = {signed}; base = {base}; }} := {};",
            of.name()
        );
    }
    let uuid = format!("{:032x}", u128::from_be_bytes(uuid));
    let uuid = [&uuid[..8], &uuid[8..12], &uuid[12..16], &uuid[16..20], &uuid[20..]].join("-");
    let environment: String =
        environment.iter().map(|(key, value)| format!("\t{key} = {};\n", quoted(value))).collect();
    let Clock { description, offset } = clock;
    let time = "integer { size = 64; align = 8; signed = false; map = clock.perf_clock.value; }";
    let _ = write!(
        out,
        "
trace {{
\tmajor = 1;
\tminor = 8;
\tuuid = \"{uuid}\";
\tbyte_order = le;
\tpacket.header := struct {{
\t\tuint32_t magic;
\t\tuint8_t uuid[16];
\t\tuint32_t stream_id;
\t}};
}};

env {{
{environment}}};

clock {{
\tname = perf_clock;
\tuuid = \"{uuid}\";
\tdescription = \"{description}\";
\tfreq = 1000000000;
\tprecision = 10;
\toffset_s = 0;
\toffset = {offset};
\tabsolute = FALSE;
}};

stream {{
\tid = 0;
\tevent.header := struct {{
\t\tuint32_t id;
\t\t{time} timestamp;
\t}};
\tpacket.context := struct {{
\t\t{time} timestamp_begin;
\t\t{time} timestamp_end;
\t\tuint64_t content_size;
\t\tuint64_t packet_size;
\t\tuint64_t events_discarded;
\t\tuint32_t cpu_id;
\t}};
}};
"
    );
    for (id, class) in classes.enumerate() {
        let _ = write!(
            out,
            "\nevent {{\n\tid = {id};\n\tname = {};\n\tstream_id = 0;\n\tfields := struct {{\n{}\t}};\n}};\n",
            quoted(&class.name),
            class.declarations
        );
    }
    out
}

fn quoted(text: &str) -> String {
    format!("\"{}\"", printable(text.as_bytes()).replace('\\', "\\\\").replace('"', "\\\""))
}
