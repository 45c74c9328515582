//! The heads of functions: parameters, directives and aliases.

use super::body::Context;
use super::scopes::Binding;
use super::{DeferredBody, Parser, Result, Token};
use crate::{Directives, Function, FunctionId, Linkage, Parameter, Space, Symbol};
use std::sync::OnceLock;

impl<'a> Parser<'a> {
    pub(super) fn function(&mut self, linkage: Linkage) -> Result<()> {
        let (is_kernel, start) = (self.token == Token::Directive("entry"), self.lexer);
        self.advance();
        let (mut context, name) = self.head(is_kernel, linkage)?;
        let id = match self.global(name) {
            Some(Symbol::Function(id)) => id,
            Some(_) => return self.error(format!("`{name}` is both a variable and a function")),
            None => {
                self.module.functions.push(Function::default());
                FunctionId(self.module.functions.len() as u32 - 1)
            }
        };
        self.declare_global(name, Symbol::Function(id));
        let is_defined = self.module.functions[id.index()].body.is_some();
        let mut skimmer = self.lexer;
        if !self.at(b'{') {
            // A declaration's semicolon is optional.
            self.eat(b';');
        } else if is_defined {
            return self.error(format!("`{name}` is defined twice"));
        } else if self.defers_bodies
            && let Some(steps) = skimmer.skim_body()
        {
            self.lexer = skimmer;
            self.advance();
            let (position, line, visible_globals) = (start.position(), start.line, self.globals.len());
            let body = DeferredBody { source: 0, position, line, visible_globals, steps, parsed: OnceLock::new() };
            let (name, body, deferred) = (context.function.name, Some(Vec::new()), Some(Box::new(body)));
            context.function = Function { name, is_kernel, linkage, body, deferred, ..Function::default() };
        } else {
            self.body(&mut context)?;
        }
        if !is_defined {
            self.module[id] = context.function;
        }
        Ok(())
    }

    /// Reads all that stands between `.entry` or `.func` and the body, and returns the function's name too.
    pub(super) fn head(&mut self, is_kernel: bool, linkage: Linkage) -> Result<(Context<'a>, &'a str)> {
        let mut context = Context::new();
        (context.function.is_kernel, context.function.linkage) = (is_kernel, linkage);
        if self.eat_directive("attribute") {
            self.attribute_is_managed()?;
        }
        let name = self.signature(&mut context)?;
        Ok((context, name))
    }

    /// Reads `(returns) name (params) directives`, and returns the name.
    pub(super) fn signature(&mut self, context: &mut Context<'a>) -> Result<&'a str> {
        context.function.returns = self.parameters(context)?;
        let name = self.name()?;
        context.function.name = name.to_owned();
        context.function.params = self.parameters(context)?;
        self.directives(&mut context.function.directives)?;
        Ok(name)
    }

    fn parameters(&mut self, context: &mut Context<'a>) -> Result<Vec<Parameter>> {
        if !self.eat(b'(') {
            return Ok(Vec::new());
        }
        self.separated_until(b')', |parser| parser.parameter(context))
    }

    fn parameter(&mut self, context: &mut Context<'a>) -> Result<Parameter> {
        if self.eat_directive("reg") {
            let specifiers = self.specifiers()?;
            let name = self.name()?;
            if specifiers.vector_width > 1 {
                return self.error(format!("the parameter `{name}` is a vector register, which is not supported"));
            }
            let first = context.function.add_register(specifiers.ty, name);
            context.scopes.bind(name, Binding::Register { first, width: 1 });
            return Ok(Parameter::Register(first));
        }
        if !self.eat_directive("param") {
            return self.expected("`.param` or `.reg`");
        }
        let specifiers = self.specifiers()?;
        let declarator = self.declarator(Space::Param, Linkage::Static, specifiers)?;
        let id = context.function.add_variable(declarator.variable);
        context.scopes.bind(declarator.name, Binding::Symbol(Symbol::Local(id)));
        Ok(Parameter::Variable(id))
    }

    fn directives(&mut self, directives: &mut Directives) -> Result<()> {
        while let Token::Directive(word) = self.token
            && !starts_module_item(word)
        {
            self.advance();
            match word {
                "maxntid" => directives.maxntid = Some(self.extents()?),
                "reqntid" => directives.reqntid = Some(self.extents()?),
                "reqnctapercluster" => directives.reqnctapercluster = Some(self.extents()?),
                "minnctapersm" => directives.minnctapersm = Some(self.unsigned()?),
                "maxnreg" => directives.maxnreg = Some(self.unsigned()?),
                "maxclusterrank" => directives.maxclusterrank = Some(self.unsigned()?),
                "explicitcluster" => directives.explicitcluster = true,
                "blocksareclusters" => directives.blocksareclusters = true,
                "noreturn" => directives.noreturn = true,
                // It only informs debuggers, and an older driver would refuse it in an instrumented kernel.
                "language" => drop(self.separated(|parser| match parser.token {
                    Token::String(_) => parser.string().map(drop),
                    _ => parser.integer().map(drop),
                })?),
                "pragma" => directives.other.extend(self.pragma()?.iter().map(|text| format!(".pragma \"{text}\";"))),
                _ if matches!(self.token, Token::Number(_)) => {
                    let numbers = self.separated(|parser| Ok(parser.unsigned()?.to_string()))?;
                    directives.other.push(format!(".{word} {}", numbers.join(", ")));
                }
                _ => directives.other.push(format!(".{word}")),
            }
        }
        Ok(())
    }

    fn extents(&mut self) -> Result<[u32; 3]> {
        match *self.separated(Self::unsigned)? {
            [x] => Ok([x, 1, 1]),
            [x, y] => Ok([x, y, 1]),
            [x, y, z] => Ok([x, y, z]),
            _ => self.error("more than three dimensions"),
        }
    }

    pub(super) fn declared_function(&mut self) -> Result<FunctionId> {
        let name = self.name()?;
        match self.global(name) {
            Some(Symbol::Function(id)) => Ok(id),
            _ => self.error(format!("`{name}` is no declared function")),
        }
    }

    pub(super) fn alias(&mut self) -> Result<()> {
        let alias = self.declared_function()?;
        self.expect(b',')?;
        let original = self.declared_function()?;
        self.module[alias].alias_of = Some(original);
        self.expect(b';')
    }
}

fn starts_module_item(directive: &str) -> bool {
    let linkages = ["visible", "extern", "weak", "common"];
    let items = ["entry", "func", "global", "const", "shared", "local", "file", "section", "alias"];
    linkages.contains(&directive) || items.contains(&directive) || directive == "nv_intermediate_source_section"
}
