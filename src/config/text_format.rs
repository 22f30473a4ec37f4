//! Protobuf's text format, as its specification gives it. The library's own reader knows no commas,
//! semicolons or lists, and lets a section that stands twice discard the first.

use protobuf::reflect::{FieldDescriptor, ReflectValueBox, RuntimeFieldType, RuntimeType};
use protobuf::MessageDyn;

#[derive(Debug)]
pub struct Fault {
    pub line: usize,
    pub message: String,
}

/// Where a field is given. Each entry of a list counts.
pub struct Mention {
    pub line: usize,
    /// From the outermost section to the field itself.
    pub path: Vec<String>,
}

/// Sections and lists add to what is there, and a single value replaces it. The mentions are in the
/// text's order.
pub fn merge(text: &str, into: &mut dyn MessageDyn) -> Result<Vec<Mention>, Fault> {
    let mut reader = TextReader { rest: text, line: 1, path: Vec::new(), mentions: Vec::new() };
    match reader.fields(into, None) {
        Ok(()) => Ok(reader.mentions),
        Err(cause) => Err(Fault {
            line: reader.line.min(text.lines().count()),
            message: format!(
                "{}; it must be UTF-8 protobuf text, with the fields of proto/config.proto",
                crate::model::printable(cause)
            ),
        }),
    }
}

type Read<T> = Result<T, String>;

struct TextReader<'a> {
    rest: &'a str,
    line: usize,
    path: Vec<String>,
    mentions: Vec<Mention>,
}

impl<'a> TextReader<'a> {
    fn take_while(&mut self, is_part: impl Fn(char) -> bool) -> &'a str {
        let (taken, rest) =
            self.rest.split_at(self.rest.find(|c| !is_part(c)).unwrap_or(self.rest.len()));
        self.rest = rest;
        self.line += taken.matches('\n').count();
        taken
    }

    fn skip_blanks(&mut self) {
        self.take_while(char::is_whitespace);
        while self.rest.starts_with('#') {
            self.take_while(|c| c != '\n');
            self.take_while(char::is_whitespace);
        }
    }

    fn eat(&mut self, sign: char) -> bool {
        self.skip_blanks();
        self.rest.strip_prefix(sign).map(|rest| self.rest = rest).is_some()
    }

    fn word(&mut self) -> &'a str {
        self.skip_blanks();
        self.take_while(|c| c.is_ascii_alphanumeric() || c == '_' || c == '.')
    }

    fn expected(&self, what: &str) -> String {
        match self.rest.lines().next() {
            Some(found) => format!("expected {what}, and found \"{found:.24}\""),
            None => format!("expected {what}, and the text ends"),
        }
    }

    /// With no `end`, to the end of the text. The schema bounds the depth.
    fn fields(&mut self, message: &mut dyn MessageDyn, end: Option<char>) -> Read<()> {
        loop {
            self.skip_blanks();
            if end.map_or(self.rest.is_empty(), |end| self.eat(end)) {
                return Ok(());
            }
            let name = match self.word() {
                "" => return Err(self.expected("a field's name or the end of its section")),
                name => name,
            };
            let field = message.descriptor_dyn().field_by_name(name);
            let field = field.ok_or_else(|| format!("there is no field \"{name:.64}\" here"))?;
            self.path.push(name.into());
            self.field(message, &field)?;
            self.path.pop();
            let _ = self.eat(',') || self.eat(';');
        }
    }

    fn field(&mut self, message: &mut dyn MessageDyn, field: &FieldDescriptor) -> Read<()> {
        let (RuntimeFieldType::Singular(kind) | RuntimeFieldType::Repeated(kind)) =
            field.runtime_field_type()
        else {
            return Err(format!("{} is a map", field.name()));
        };
        if !self.eat(':') && !matches!(kind, RuntimeType::Message(_)) {
            return Err(self.expected("a colon"));
        }
        if !(field.is_repeated() && self.eat('[')) {
            return self.entry(message, field, &kind);
        }
        let mut is_first = true;
        while !self.eat(']') {
            if !std::mem::take(&mut is_first) && !self.eat(',') {
                return Err(self.expected("a comma or the end of the list"));
            }
            self.entry(message, field, &kind)?;
        }
        Ok(())
    }

    fn entry(
        &mut self,
        message: &mut dyn MessageDyn,
        field: &FieldDescriptor,
        kind: &RuntimeType,
    ) -> Read<()> {
        self.skip_blanks();
        self.mentions.push(Mention { line: self.line, path: self.path.clone() });
        let value = match kind {
            RuntimeType::Message(_) if !field.is_repeated() => {
                return self.section(field.mut_message(message))
            }
            RuntimeType::Message(descriptor) => {
                let mut entry = descriptor.new_instance();
                self.section(&mut *entry)?;
                ReflectValueBox::Message(entry)
            }
            RuntimeType::String => ReflectValueBox::String(self.string()?),
            RuntimeType::Bool => ReflectValueBox::Bool(self.truth()?),
            RuntimeType::I64 => ReflectValueBox::I64(self.integer()?),
            RuntimeType::U32 => ReflectValueBox::U32(self.integer()?),
            _ => return Err(format!("{} has a type that no config has", field.name())),
        };
        match field.is_repeated() {
            true => field.mut_repeated(message).push(value),
            false => field.set_singular_field(message, value),
        }
        Ok(())
    }

    fn section(&mut self, message: &mut dyn MessageDyn) -> Read<()> {
        let brackets = [('{', '}'), ('<', '>')].into_iter().find(|&(open, _)| self.eat(open));
        let (_, end) = brackets.ok_or_else(|| self.expected("a section in braces"))?;
        self.fields(message, Some(end))
    }

    fn truth(&mut self) -> Read<bool> {
        match self.word() {
            "true" | "True" | "t" => Ok(true),
            "false" | "False" | "f" => Ok(false),
            word => (unsigned(word).filter(|&number| number <= 1).map(|number| number == 1))
                .ok_or_else(|| format!("\"{word:.24}\" is neither true nor false")),
        }
    }

    fn integer<T: TryFrom<i128>>(&mut self) -> Read<T> {
        let sign = if self.eat('-') { -1 } else { 1 };
        // Not in the specification, but earlier releases took it.
        self.eat('+');
        let word = self.word();
        let number = unsigned(word).and_then(|number| (sign * i128::from(number)).try_into().ok());
        number.ok_or_else(|| format!("\"{word:.24}\" is not a whole number that fits here"))
    }

    /// Strings that stand side by side are one.
    fn string(&mut self) -> Read<String> {
        let mut bytes = Vec::new();
        let mut is_found = false;
        while let Some(quote) = ['"', '\''].into_iter().find(|&quote| self.eat(quote)) {
            is_found = true;
            loop {
                bytes.extend(self.take_while(|c| ![quote, '\\', '\n'].contains(&c)).as_bytes());
                match self.character() {
                    Some('\\') => self.escape(&mut bytes).ok_or("a string has a bad escape")?,
                    Some(end) if end == quote => break,
                    _ => return Err("a string does not end on its line".into()),
                }
            }
        }
        if !is_found {
            return Err(self.expected("a string in quotes"));
        }
        String::from_utf8(bytes).map_err(|_| "a string's escapes are not UTF-8".into())
    }

    fn character(&mut self) -> Option<char> {
        let mut characters = self.rest.chars();
        let first = characters.next();
        self.rest = characters.as_str();
        first
    }

    fn digits(&mut self, radix: u32, most: usize) -> Option<u32> {
        let length = self.rest.chars().take(most).take_while(|c| c.is_digit(radix)).count();
        let (digits, rest) = self.rest.split_at(length);
        self.rest = rest;
        u32::from_str_radix(digits, radix).ok()
    }

    fn escape(&mut self, bytes: &mut Vec<u8>) -> Option<()> {
        if let Some(octal) = self.digits(8, 3) {
            return u8::try_from(octal).ok().map(|byte| bytes.push(byte));
        }
        let character = match self.character()? {
            'x' | 'X' => return self.digits(16, 2).map(|byte| bytes.push(byte as u8)),
            'u' => char::from_u32(self.digits(16, 4)?)?,
            'U' => char::from_u32(self.digits(16, 8)?)?,
            'a' => '\x07',
            'b' => '\x08',
            'f' => '\x0c',
            'n' => '\n',
            'r' => '\r',
            't' => '\t',
            'v' => '\x0b',
            itself @ ('?' | '\\' | '\'' | '"') => itself,
            _ => return None,
        };
        bytes.extend(character.encode_utf8(&mut [0; 4]).as_bytes());
        Some(())
    }
}

fn unsigned(word: &str) -> Option<u64> {
    match word.strip_prefix("0x").or(word.strip_prefix("0X")) {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => u64::from_str_radix(word, if word.starts_with('0') { 8 } else { 10 }).ok(),
    }
}

#[cfg(test)]
mod tests {
    use crate::model::proto::config::Config;

    fn read(text: &str) -> Result<Config, usize> {
        let mut config = Config::new();
        super::merge(text, &mut config).map(|_| config).map_err(|fault| fault.line)
    }

    #[test]
    fn every_spelling_of_the_specification_reads_as_the_plain_one_does_in_the_library() {
        let plain = r#"store { quota_mb: 16 dropbox: true } timeline { enabled: false }
            history { watch: "a" watch: "bé\n" seconds: -3 }
            triggers { rule { kind: "x" } rule { kind: "y" } stall {} }"#;
        let expected = protobuf::text_format::parse_from_str(&plain.replace('é', r"\303\251"));
        let expected: Config = expected.unwrap();
        for text in [
            plain,
            r#"store: { quota_mb: 0x10, dropbox: True; }, timeline <enabled: f>;
            history { watch: ['a', "b" '\u00e9\012'], thread: [] seconds: - 3 }
            triggers { rule: [{ kind: "x" }, <kind: "\x79">] stall: {} }"#,
            r#"store { quota_mb: 1 } history { watch: "a" } triggers { rule [{ kind: "x" }] }
            store { quota_mb: 020 dropbox: 1 } timeline { enabled: 0 } # "a comment {
            history { watch: "b\U000000e9\n" seconds: -3 } triggers { stall {} rule { kind: "y" } }"#,
        ] {
            assert_eq!(read(text).as_ref(), Ok(&expected), "{text}");
        }
    }

    #[test]
    fn what_the_specification_does_not_allow_is_refused_with_its_line() {
        for text in [
            "store { quota_mb 1 }",
            "store { quota_mb: [1] }",
            "store { quota_mb: 1.5 }",
            "store { quota_mb: 1,, }",
            "store { dropbox: 2 }",
            "store < quota_mb: 1 }",
            "access { allow_uid: -1 }",
            "history { watch: ['a' , ] }",
            "history { watch: 'a\n' }",
            r"history { watch: '\q' }",
            r"history { watch: '\377' }",
            "}",
        ] {
            assert_eq!(read(&format!("# first\n{text}")), Err(2), "{text}");
        }
    }
}
