//! Recursive descent from PTX text to a [`Module`].

mod body;
mod constant;
mod debug;
mod deferred;
mod function;
mod lexer;
mod operand;
mod scopes;
mod variable;

use crate::{DebugUnit, FileId, Linkage, Module, Opcode, Suffix, Symbol};
use debug::{DebugStrings, InlinedNames};
pub use deferred::{DeferredBody, KernelError, Source, outline};
use lexer::{Lexer, Token};
use rustc_hash::FxHashMap;
use std::fmt::Display;

/// The deepest nesting of scopes, brackets and expressions. It bounds the parser's stack and its time.
const MAX_DEPTH: usize = 200;
/// A module takes about twelve times its text in memory.
const MAX_TEXT_BYTES: usize = 1 << 30;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("PTX line {line}: {message}")]
pub struct ParseError {
    pub line: u32,
    pub message: Box<str>,
}

type Result<T> = std::result::Result<T, ParseError>;

/// Parses one module. The text ends at its first NUL, if it has one.
pub fn parse(text: &str) -> Result<Module> {
    let mut parser = Parser::new(Lexer::new(text));
    parser.items()?;
    parser.module.bypass_aliases();
    Ok(parser.module)
}

/// What a name outside all functions stands for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Global {
    pub symbol: Symbol,
    /// How many names were declared before it.
    order: usize,
}

struct Parser<'a> {
    lexer: Lexer<'a>,
    /// The next token to consume.
    token: Token<'a>,
    depth: usize,
    module: Module,
    globals: FxHashMap<&'a str, Global>,
    defers_bodies: bool,
    /// While a deferred body is read: its text's names, and how many of the global ones it can see.
    outer: Option<(&'a Source, usize)>,
    /// A module has few distinct mnemonics, so each is split only once.
    mnemonics: FxHashMap<&'a str, (Opcode, Box<[Suffix]>)>,
    file_numbers: FxHashMap<u32, FileId>,
    debug_unit: DebugUnit,
    inlined_names: InlinedNames<'a>,
}

impl<'a> Parser<'a> {
    fn new(mut lexer: Lexer<'a>) -> Self {
        Parser {
            token: lexer.next(),
            lexer,
            depth: 0,
            module: Module::default(),
            globals: FxHashMap::default(),
            defers_bodies: false,
            outer: None,
            mnemonics: FxHashMap::default(),
            file_numbers: FxHashMap::default(),
            debug_unit: DebugUnit::default(),
            inlined_names: FxHashMap::default(),
        }
    }

    /// Reads the whole text into the module.
    fn items(&mut self) -> Result<DebugStrings> {
        if self.lexer.text_length() > MAX_TEXT_BYTES {
            return self.error(format!("the module is larger than {} GiB", MAX_TEXT_BYTES >> 30));
        }
        self.header()?;
        while self.token != Token::End {
            self.top_level_item()?;
        }
        Ok(self.finish_debug_information())
    }

    fn global(&self, name: &str) -> Option<Symbol> {
        let global = match self.outer {
            Some((source, visible)) => source.globals.get(name).filter(|global| global.order < visible),
            None => self.globals.get(name),
        };
        global.map(|global| global.symbol)
    }

    fn declare_global(&mut self, name: &'a str, symbol: Symbol) {
        let order = self.globals.len();
        let global = self.globals.entry(name).or_insert(Global { symbol, order });
        debug_assert_eq!(global.symbol, symbol, "a name keeps its symbol when it is declared again");
    }

    fn header(&mut self) -> Result<()> {
        if !self.eat_directive("version") {
            return self.expected("`.version`, with which PTX starts");
        }
        let Token::Number(text) = self.token else { return self.expected("a version") };
        let version = text.split_once('.').and_then(|(major, minor)| major.parse().ok().zip(minor.parse().ok()));
        let Some(version) = version else { return self.expected("a version") };
        self.module.version = version;
        self.advance();
        if !self.eat_directive("target") {
            return self.expected("`.target`");
        }
        self.target()
    }

    fn target(&mut self) -> Result<()> {
        loop {
            let name = self.name()?;
            if let Some(architecture) = name.strip_prefix("sm_").or_else(|| name.strip_prefix("compute_")) {
                let digits = architecture.trim_end_matches(|letter: char| letter.is_ascii_alphabetic());
                let Ok(sm) = digits.parse() else { return self.error(format!("`{name}` is no architecture")) };
                self.module.target.sm = sm;
                self.module.target.suffix = architecture[digits.len()..].chars().next();
            }
            self.module.target.debug |= name == "debug";
            if !self.eat(b',') {
                return Ok(());
            }
        }
    }

    fn top_level_item(&mut self) -> Result<()> {
        let linkage = self.linkage();
        let Token::Directive(directive) = self.token else { return self.expected("a directive") };
        match directive {
            "entry" | "func" => return self.function(linkage),
            "global" | "const" | "shared" | "local" => return self.module_variables(linkage),
            "nv_intermediate_source_section" => return self.intermediate_source(),
            "address_size" | "target" | "file" | "section" | "pragma" | "alias" => self.advance(),
            _ => return self.expected("a function, a variable or a module directive"),
        }
        match directive {
            "address_size" if self.unsigned()? == 64 => Ok(()),
            "address_size" => self.error("only 64-bit addresses are supported"),
            "target" => self.target(),
            "file" => self.file(),
            "section" => self.section(),
            "alias" => self.alias(),
            _ => self.pragma().map(drop),
        }
    }

    fn linkage(&mut self) -> Linkage {
        let linkage = match self.token {
            Token::Directive("visible") => Linkage::Visible,
            Token::Directive("extern") => Linkage::Extern,
            Token::Directive("weak") => Linkage::Weak,
            Token::Directive("common") => Linkage::Common,
            _ => return Linkage::Static,
        };
        self.advance();
        linkage
    }

    /// The strings after `.pragma`.
    fn pragma(&mut self) -> Result<Vec<&'a str>> {
        let strings = self.separated(Self::string)?;
        self.expect(b';')?;
        Ok(strings)
    }

    fn advance(&mut self) {
        self.token = self.lexer.next();
    }

    fn peek(&self) -> Token<'a> {
        let mut lexer = self.lexer;
        lexer.next()
    }

    fn at(&self, punctuation: u8) -> bool {
        matches!(self.token, Token::Punctuation(found) if found == punctuation)
    }

    fn eat(&mut self, punctuation: u8) -> bool {
        let found = self.at(punctuation);
        if found {
            self.advance();
        }
        found
    }

    fn eat_directive(&mut self, directive: &str) -> bool {
        let found = self.token == Token::Directive(directive);
        if found {
            self.advance();
        }
        found
    }

    fn expect(&mut self, punctuation: u8) -> Result<()> {
        if self.eat(punctuation) { Ok(()) } else { self.expected(Token::Punctuation(punctuation)) }
    }

    fn name(&mut self) -> Result<&'a str> {
        let Token::Name(name) = self.token else { return self.expected("a name") };
        self.advance();
        Ok(name)
    }

    fn string(&mut self) -> Result<&'a str> {
        let Token::String(text) = self.token else { return self.expected("a string") };
        self.advance();
        Ok(text)
    }

    /// One or more items with commas between.
    fn separated<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = Vec::new();
        loop {
            items.push(item(self)?);
            if !self.eat(b',') {
                return Ok(items);
            }
        }
    }

    /// Any number of items with commas between, and then `close`.
    fn separated_until<T>(&mut self, close: u8, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let items = if self.at(close) { Vec::new() } else { self.separated(item)? };
        self.expect(close)?;
        Ok(items)
    }

    fn nested<T>(&mut self, inner: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.depth == MAX_DEPTH {
            return self.error(format!("nested more than {MAX_DEPTH} levels deep"));
        }
        self.depth += 1;
        let result = inner(self);
        self.depth -= 1;
        result
    }

    #[cold]
    fn error<T>(&self, message: impl Into<Box<str>>) -> Result<T> {
        Err(ParseError { line: self.lexer.line, message: message.into() })
    }

    #[cold]
    fn expected<T>(&self, what: impl Display) -> Result<T> {
        self.error(format!("expected {what}, found {}", self.token))
    }
}
