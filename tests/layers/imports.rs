//! Finds every path by which one module of the library names another.
//!
//! It reads tokens, not syntax, so a path counts wherever it stands: in a `use`, an expression, a
//! type or a macro. Comments, strings and `#[cfg(test)]` code do not count.

use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// A module or an item, by its names from the crate's root.
pub type Path = Vec<String>;

pub struct Import {
    pub from: Path,
    pub to: Path,
}

/// Gives the text of a file, by its path under `src`.
pub type Sources<'a> = &'a dyn Fn(&str) -> Option<String>;

#[derive(Default)]
pub struct Library {
    pub modules: Vec<Path>,
    pub imports: Vec<Import>,
    /// What each `use` in lib.rs brings to the root: its name there, and its own path.
    at_root: Vec<(String, Path)>,
}

impl Library {
    /// Follows the `mod` lines from lib.rs. `crate::Device` is traced to the module that defines it.
    pub fn read(sources: Sources) -> Self {
        let mut library = Self::default();
        library.scan(&tokens_of(&sources("lib.rs").unwrap()), &[], sources);
        for Import { to, .. } in &mut library.imports {
            if let Some((_, home)) = library.at_root.iter().find(|it| to.first() == Some(&it.0)) {
                to.splice(..1, home.clone());
            }
        }
        library
    }

    fn scan(&mut self, mut tokens: &[TokenTree], module: &[String], sources: Sources) {
        while let [first, rest @ ..] = tokens {
            tokens = match (word(first).as_str(), rest) {
                ("#", [TokenTree::Group(attribute), rest @ ..]) if is_for_tests(attribute) => {
                    after_item(rest)
                }
                ("pub", [TokenTree::Group(visibility), rest @ ..])
                    if visibility.delimiter() == Delimiter::Parenthesis =>
                {
                    rest
                }
                ("mod", [TokenTree::Ident(name), body, rest @ ..]) => {
                    self.scan_module([module, &[name.to_string()]].concat(), body, sources);
                    rest
                }
                // `super` in a macro is relative to its caller, which is usually a child module.
                ("macro_rules", [_, _, body, rest @ ..]) => {
                    self.scan(&inside(body), &[module, &["(macro)".into()]].concat(), sources);
                    rest
                }
                ("use", _) if module.is_empty() => {
                    let (paths, rest) = use_tree(rest, &[]);
                    self.at_root.extend(paths);
                    rest
                }
                ("crate" | "super" | "self", _) if starts_path(first, rest) => {
                    let (paths, rest) = use_tree(tokens, module);
                    let import = |(_, to)| Import { from: module.to_vec(), to };
                    self.imports.extend(paths.into_iter().map(import));
                    rest
                }
                _ => {
                    self.scan(&inside(first), module, sources);
                    rest
                }
            };
        }
    }

    fn scan_module(&mut self, module: Path, body: &TokenTree, sources: Sources) {
        let tokens = if let TokenTree::Group(_) = body {
            inside(body)
        } else {
            let stem = module.join("/");
            let text =
                sources(&format!("{stem}.rs")).or_else(|| sources(&format!("{stem}/mod.rs")));
            tokens_of(&text.unwrap_or_else(|| panic!("src/{stem} is not where its name says")))
        };
        self.scan(&tokens, &module, sources);
        self.modules.push(module);
    }
}

fn tokens_of(text: &str) -> Vec<TokenTree> {
    text.parse::<TokenStream>().unwrap().into_iter().collect()
}

fn inside(token: &TokenTree) -> Vec<TokenTree> {
    match token {
        TokenTree::Group(group) => group.stream().into_iter().collect(),
        _ => Vec::new(),
    }
}

fn word(token: &TokenTree) -> String {
    if let TokenTree::Group(_) = token { String::new() } else { token.to_string() }
}

fn is(token: &TokenTree, text: &str) -> bool {
    word(token) == text
}

fn is_braced(token: &TokenTree) -> bool {
    matches!(token, TokenTree::Group(group) if group.delimiter() == Delimiter::Brace)
}

fn is_for_tests(attribute: &proc_macro2::Group) -> bool {
    let text = attribute.stream().to_string().replace(' ', "");
    text == "cfg(test)" || text.starts_with("cfg(all(test,")
}

/// What follows the item, field or statement that `tokens` start with.
fn after_item(tokens: &[TokenTree]) -> &[TokenTree] {
    let mut may_hold_commas = false;
    let end = tokens.iter().position(|token| {
        may_hold_commas |= ["fn", "impl", "struct", "enum", "type"].iter().any(|it| is(token, it));
        is(token, ";") || is_braced(token) || is(token, ",") && !may_hold_commas
    });
    end.map_or(&[], |end| &tokens[end + 1..])
}

/// A bare `self` is a value, but `use crate as all` names a module.
fn starts_path(first: &TokenTree, rest: &[TokenTree]) -> bool {
    match rest {
        [one, two, ..] if is(one, ":") && is(two, ":") => true,
        [next, ..] => is(next, "as") && !is(first, "self"),
        [] => false,
    }
}

/// Reads such as `super::a::{b, c::D as E}`, relative to `base`. It gives each path with the name
/// that it gets, and the tokens that follow.
fn use_tree<'a>(
    mut tokens: &'a [TokenTree],
    base: &[String],
) -> (Vec<(String, Path)>, &'a [TokenTree]) {
    let mut path = base.to_vec();
    loop {
        match tokens.first() {
            Some(group) if is_braced(group) => {
                let members = inside(group);
                let members = members.split(|token| is(token, ",")).filter(|it| !it.is_empty());
                return (members.flat_map(|it| use_tree(it, &path).0).collect(), &tokens[1..]);
            }
            Some(TokenTree::Ident(name)) => match name.to_string().as_str() {
                "crate" => path.clear(),
                "super" => drop(path.pop()),
                "self" => {}
                name => path.push(name.into()),
            },
            // A glob, or generic arguments.
            _ => break,
        }
        match &tokens[1..] {
            [one, two, rest @ ..] if is(one, ":") && is(two, ":") => tokens = rest,
            rest => {
                tokens = rest;
                break;
            }
        }
    }
    let name = match tokens {
        [word, alias, ..] if is(word, "as") => alias.to_string(),
        _ => path.last().cloned().unwrap_or_default(),
    };
    (vec![(name, path)], tokens)
}
