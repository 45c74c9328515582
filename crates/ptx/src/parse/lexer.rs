//! Splits PTX into tokens.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Token<'a> {
    /// A name with any suffixes: `ld.global.f32`, `%tid.x`, `$L__BB0_1`, `_`.
    Name(&'a str),
    /// A word that starts with a dot, without the dot.
    Directive(&'a str),
    Number(&'a str),
    /// What stands between the quotes.
    String(&'a str),
    Punctuation(u8),
    /// An operator of two characters.
    Operator(&'a str),
    /// What is wrong with the text here.
    Invalid(&'static str),
    End,
}

#[derive(Clone, Copy)]
pub struct Lexer<'a> {
    text: &'a str,
    position: usize,
    /// The line of the last token.
    pub line: u32,
}

static IS_NAME_BYTE: [bool; 256] = {
    let mut table = [false; 256];
    let mut byte = 0u8;
    while byte < 128 {
        table[byte as usize] = byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'$';
        byte += 1;
    }
    table
};

/// The bytes that [`Lexer::skim_body`] passes over.
static IS_SKIMMED: [bool; 256] = {
    let (mut table, mut rest) = ([true; 256], b"\n{}@:;./\"\0".as_slice());
    while let [byte, others @ ..] = rest {
        table[*byte as usize] = false;
        rest = others;
    }
    table
};

impl<'a> Lexer<'a> {
    pub fn new(text: &'a str) -> Self {
        Lexer { text: text.strip_prefix('\u{feff}').unwrap_or(text), position: 0, line: 1 }
    }

    /// Goes on from where another lexer of the same text once stood.
    pub fn resume(text: &'a str, position: usize, line: u32) -> Self {
        Lexer { position, line, ..Lexer::new(text) }
    }

    pub fn position(&self) -> usize {
        self.position
    }

    /// Moves from just after a body's opening brace to just after its closing one, and counts its steps as
    /// [`crate::Module::parse_kernel`] defines them. `None` if the body never ends, or declares something that belongs
    /// to the module.
    pub fn skim_body(&mut self) -> Option<usize> {
        let bytes = self.text.as_bytes();
        let (mut depth, mut steps) = (1usize, 0);
        let (mut is_declaration, mut guard) = (false, None);
        while depth > 0 {
            let mut at = self.position;
            while at < bytes.len() && IS_SKIMMED[bytes[at] as usize] {
                at += 1;
            }
            self.position = at + 1;
            match *bytes.get(at)? {
                b'\n' => self.line = self.line.saturating_add(1),
                b'{' => depth += 1,
                b'}' => depth -= 1,
                b'@' => guard = Some(at),
                b':' if bytes[at - 1] != b':' && self.byte(0) != b':' => steps += 1,
                b';' => {
                    steps += usize::from(!std::mem::take(&mut is_declaration));
                    if let Some(start) = guard.take()
                        && !self.text[start..at].contains("bra")
                    {
                        steps += 2;
                    }
                }
                b'.' if !IS_NAME_BYTE[bytes[at - 1] as usize] => {
                    self.skip_name_bytes();
                    match &self.text[at + 1..self.position] {
                        "global" | "const" | "extern" | "file" => return None,
                        word => is_declaration |= !matches!(word, "loc" | "loc_intermediate"),
                    }
                }
                b'/' if matches!(self.byte(0), b'/' | b'*') => {
                    self.position = at;
                    if !self.skip_blanks() {
                        return None;
                    }
                }
                b'"' => {
                    self.position = at;
                    let Token::String(_) = self.string() else { return None };
                }
                0 => return None,
                _ => {}
            }
        }
        Some(steps)
    }

    /// Passes over text that is not PTX, up to the end of `marker` or else of everything.
    pub fn skip_past(&mut self, marker: &str) {
        let rest = &self.text[self.position..];
        let length = rest.find(marker).map_or(rest.len(), |start| start + marker.len());
        self.line = self.line.saturating_add(rest[..length].matches('\n').count() as u32);
        self.position += length;
    }

    pub fn text_length(&self) -> usize {
        self.text.len()
    }

    /// Zero past the end, which is also how C strings and padded payloads end.
    fn byte(&self, ahead: usize) -> u8 {
        self.text.as_bytes().get(self.position + ahead).copied().unwrap_or(0)
    }

    pub fn next(&mut self) -> Token<'a> {
        if !self.skip_blanks() {
            return Token::Invalid("a comment that never ends");
        }
        let start = self.position;
        match self.byte(0) {
            0 => Token::End,
            b'a'..=b'z' | b'A'..=b'Z' | b'_' | b'$' => self.name(),
            b'%' if IS_NAME_BYTE[self.byte(1) as usize] => self.name(),
            b'0'..=b'9' => self.number(),
            b'.' if self.byte(1).is_ascii_digit() => self.number(),
            b'.' => {
                self.skip_suffix();
                Token::Directive(&self.text[start + 1..self.position])
            }
            b'"' => self.string(),
            first if first.is_ascii_graphic() => match (first, self.byte(1)) {
                (b'<', b'<') | (b'>', b'>') | (b'&', b'&') | (b'|', b'|') | (b'<' | b'>' | b'=' | b'!', b'=') => {
                    self.position += 2;
                    Token::Operator(&self.text[start..self.position])
                }
                _ => {
                    self.position += 1;
                    Token::Punctuation(first)
                }
            },
            _ => Token::Invalid("a character that PTX does not have"),
        }
    }

    /// Returns false inside a comment that never ends.
    fn skip_blanks(&mut self) -> bool {
        loop {
            match self.byte(0) {
                b' ' | b'\t' | b'\r' | 0x0b | 0x0c => self.position += 1,
                b'\n' => {
                    self.position += 1;
                    self.line = self.line.saturating_add(1);
                }
                b'/' if self.byte(1) == b'/' => {
                    let rest = &self.text[self.position..];
                    self.position += rest.find('\n').unwrap_or(rest.len());
                }
                b'/' if self.byte(1) == b'*' => {
                    let rest = &self.text[self.position + 2..];
                    let Some(length) = rest.find("*/") else { return false };
                    self.line = self.line.saturating_add(rest[..length].matches('\n').count() as u32);
                    self.position += length + 4;
                }
                _ => return true,
            }
        }
    }

    fn skip_name_bytes(&mut self) {
        while IS_NAME_BYTE[self.byte(0) as usize] {
            self.position += 1;
        }
    }

    /// Skips `.word` or `.word::word`.
    fn skip_suffix(&mut self) {
        self.position += 1;
        self.skip_name_bytes();
        while self.byte(0) == b':' && self.byte(1) == b':' {
            self.position += 2;
            self.skip_name_bytes();
        }
    }

    fn name(&mut self) -> Token<'a> {
        let start = self.position;
        self.position += 1;
        self.skip_name_bytes();
        while self.byte(0) == b'.' {
            self.skip_suffix();
        }
        Token::Name(&self.text[start..self.position])
    }

    fn number(&mut self) -> Token<'a> {
        let start = self.position;
        let is_decimal = !(self.byte(0) == b'0' && matches!(self.byte(1) | 0x20, b'x' | b'f' | b'd' | b'b'));
        loop {
            match self.byte(0) {
                b'e' | b'E' if is_decimal && matches!(self.byte(1), b'+' | b'-') => self.position += 2,
                byte if byte.is_ascii_alphanumeric() || (byte == b'.' && is_decimal) => self.position += 1,
                _ => return Token::Number(&self.text[start..self.position]),
            }
        }
    }

    fn string(&mut self) -> Token<'a> {
        self.position += 1;
        let start = self.position;
        loop {
            match self.byte(0) {
                0 | b'\n' => return Token::Invalid("a string that never ends"),
                b'"' => break,
                b'\\' if matches!(self.byte(1), b'"' | b'\\') => self.position += 2,
                _ => self.position += 1,
            }
        }
        self.position += 1;
        Token::String(&self.text[start..self.position - 1])
    }
}

impl std::fmt::Display for Token<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match *self {
            Token::Name(text) | Token::Number(text) | Token::Operator(text) => write!(f, "`{text:.80}`"),
            Token::Directive(text) => write!(f, "`.{text:.80}`"),
            Token::String(text) => write!(f, "\"{text:.80}\""),
            Token::Punctuation(byte) => write!(f, "`{}`", byte as char),
            Token::Invalid(problem) => f.write_str(problem),
            Token::End => f.write_str("the end of the text"),
        }
    }
}
