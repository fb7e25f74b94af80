//! setuptools' files. setup.py is read as far as its values are written out.

use std::collections::BTreeMap;

use anyhow::Result;
use configparser::ini::Ini;
use tree_sitter::Node;

use super::reader::{File, Reader};
use crate::util::python_syntax::{Syntax, children};

/// How many names may lead to one value.
const MAX_DEPTH: usize = 8;
const COMPUTED: &str = "install the project itself, with packages = [\".\"], or list its packages";

impl Reader<'_> {
    pub(super) fn setup_cfg(&mut self, file: &File) -> Result<()> {
        let mut config = Ini::new();
        config.set_multiline(true);
        // A semicolon within a line starts a marker.
        config.set_inline_comment_symbols(Some(&['#']));
        let sections = config
            .read(file.source.text.clone())
            .map_err(|error| file.fault(error))?;
        let scripts = config.get("options.entry_points", "console_scripts");
        self.add_scripts(&scripts.unwrap_or_default());
        let mut lists = Vec::from_iter(config.get("options", "install_requires"));
        let extras = sections.get("options.extras_require");
        if lists.is_empty() && extras.is_none() {
            return Err(file.has_no_list(COMPUTED));
        }
        for (name, lines) in BTreeMap::from_iter(extras.into_iter().flatten()) {
            if self.takes(name) {
                lists.extend(lines.clone());
            }
        }
        for list in lists {
            match list.trim().strip_prefix("file:") {
                Some(paths) => {
                    for path in paths.split(',') {
                        self.read(&file.beside.join(path.trim()), file.role)?;
                    }
                }
                None => self.setup_lines(file, &list)?,
            }
        }
        if let Some(range) = config.get("options", "python_requires") {
            self.add_python(range.trim(), file.place_of("python_requires"));
        }
        Ok(())
    }

    pub(super) fn setup_py(&mut self, file: &File) -> Result<()> {
        let syntax = Syntax::parse(&file.source.text);
        let script = Script { syntax: &syntax };
        let arguments = script.arguments();
        let strings = |node: &Node| script.value(*node, MAX_DEPTH).strings.join("\n");
        let points = arguments.get("entry_points");
        let points = points.map(|node| script.entries(*node)).unwrap_or_default();
        let scripts = points.get("console_scripts").map(strings);
        self.add_scripts(&scripts.unwrap_or_default());
        let required = arguments.get("install_requires");
        let extras = arguments.get("extras_require");
        if required.is_none() && extras.is_none() {
            return Err(file.has_no_list(COMPUTED));
        }
        let mut lists = Vec::from_iter(required.copied());
        for (name, list) in extras.map(|node| script.entries(*node)).unwrap_or_default() {
            // An extra with a colon is for the systems of its marker.
            let (extra, marker) = name.split_once(':').unwrap_or((&name, ""));
            if !extra.is_empty() && !self.takes(extra) {
                continue;
            }
            if marker.is_empty() {
                lists.push(list);
                continue;
            }
            for line in script.value(list, MAX_DEPTH).strings {
                self.add(
                    &format!("{line} ; {marker}"),
                    file.role,
                    &file.place_of(&line),
                )?;
            }
        }
        for list in lists {
            let value = script.value(list, MAX_DEPTH);
            self.setup_lines(file, &value.strings.join("\n"))?;
            if value.is_computed {
                self.computed_list(file, &script, &value)?;
            }
        }
        if let Some(range) = arguments.get("python_requires").map(strings) {
            self.add_python(&range, file.place_of("python_requires"));
        }
        Ok(())
    }

    /// A list that is computed is most often read from a file that the script names.
    fn computed_list(&mut self, file: &File, script: &Script, value: &Value) -> Result<()> {
        let is_list = |path: &String| {
            path.contains("req")
                && path.ends_with(".txt")
                && self.folder.join(&file.beside).join(path).is_file()
        };
        let anywhere = script.syntax.nodes();
        let anywhere = anywhere.filter_map(|node| script.syntax.string(node));
        let is_aside = |path: &String| {
            ["dev", "test", "doc"]
                .iter()
                .any(|word| path.contains(word))
        };
        let anywhere = anywhere.filter(|path| !is_aside(path));
        let mut nearest_first = value.mentioned.iter().cloned().chain(anywhere);
        match nearest_first.find(is_list) {
            Some(path) => self.read(&file.beside.join(path), file.role),
            None => {
                self.pins.note(super::Change::ReadInPart, &file.source.name);
                self.pins.project.is_partial = true;
                Ok(())
            }
        }
    }

    fn setup_lines(&mut self, file: &File, lines: &str) -> Result<()> {
        let lines = lines
            .lines()
            .map(|line| line.split(" #").next().unwrap_or(line).trim());
        for line in lines.filter(|line| !line.is_empty() && !line.starts_with('#')) {
            self.add(line, file.role, &file.place_of(line))?;
        }
        Ok(())
    }

    /// `lines` are `NAME = MODULE:FUNCTION`.
    fn add_scripts(&mut self, lines: &str) {
        let names = lines.lines().filter_map(|line| line.split_once('='));
        let names = names.map(|(name, _)| name.trim().to_owned());
        self.pins.project.scripts.extend(names);
    }
}

/// What is known of a string, or of a list of them.
#[derive(Default)]
struct Value {
    strings: Vec<String>,
    /// Whether running the script could give more.
    is_computed: bool,
    /// The strings within what is computed.
    mentioned: Vec<String>,
}

impl Value {
    fn extend(&mut self, more: Self) {
        self.strings.extend(more.strings);
        self.is_computed |= more.is_computed;
        self.mentioned.extend(more.mentioned);
    }
}

struct Script<'a> {
    syntax: &'a Syntax<'a>,
}

impl<'a> Script<'a> {
    /// The keyword arguments of `setup(…)`.
    fn arguments(&self) -> BTreeMap<String, Node<'a>> {
        let is_setup = |node: &Node| {
            let function = node.child_by_field_name("function");
            function.is_some_and(|name| self.syntax.text(name).rsplit('.').next() == Some("setup"))
        };
        let calls = self.syntax.nodes().filter(is_setup);
        calls.flat_map(|call| self.entries(call)).collect()
    }

    /// The keys and values of a dictionary, or the keyword arguments of a call.
    fn entries(&self, node: Node<'a>) -> BTreeMap<String, Node<'a>> {
        let mut entries = BTreeMap::new();
        let mut pending = vec![(node, MAX_DEPTH)];
        while let Some((node, depth @ 1..)) = pending.pop() {
            let field = |name| node.child_by_field_name(name);
            let inner = match node.kind() {
                "identifier" => Vec::from_iter(self.assigned(self.syntax.text(node))),
                "call" => Vec::from_iter(field("arguments")),
                "dictionary" | "argument_list" | "dictionary_splat" => children(node),
                _ => Vec::new(),
            };
            pending.extend(inner.into_iter().map(|inner| (inner, depth - 1)));
            let keyword = field("name").map(|name| self.syntax.text(name).to_owned());
            let key = keyword.or_else(|| self.syntax.string(field("key")?));
            entries.extend(key.zip(field("value")));
        }
        entries
    }

    fn assignments(&self, name: &str) -> Vec<Node<'a>> {
        let is_to_name = |node: &Node| {
            let left = node.child_by_field_name("left");
            node.kind() == "assignment" && left.is_some_and(|left| self.syntax.text(left) == name)
        };
        self.syntax.nodes().filter(is_to_name).collect()
    }

    /// The last value that a name is given under no condition, or else its first.
    fn assigned(&self, name: &str) -> Option<Node<'a>> {
        let all = self.assignments(name);
        let last = all.iter().rfind(|node| node.start_position().column == 0);
        last.or(all.first())?.child_by_field_name("right")
    }

    fn value(&self, node: Node<'a>, depth: usize) -> Value {
        let mut value = Value::default();
        if let Some(string) = self.syntax.string(node) {
            value.strings.push(string);
            return value;
        }
        match self.parts(node).filter(|_| depth > 0) {
            Some(parts) => {
                for part in parts {
                    value.extend(self.value(part, depth - 1));
                }
            }
            None => {
                value.is_computed = true;
                let within = self.syntax.nodes_under(node);
                value.mentioned = within.filter_map(|node| self.syntax.string(node)).collect();
            }
        }
        if node.kind() == "identifier" && depth > 0 {
            value.extend(self.additions(self.syntax.text(node), depth - 1));
        }
        value
    }

    /// The expressions whose strings make up this one's, unless it is computed.
    fn parts(&self, node: Node<'a>) -> Option<Vec<Node<'a>>> {
        let field = |name| node.child_by_field_name(name);
        let is_string = |node: Node| self.syntax.string(node).is_some();
        match node.kind() {
            "list" | "tuple" | "set" | "parenthesized_expression" | "list_splat" => {
                Some(children(node))
            }
            "identifier" => Some(vec![self.assigned(self.syntax.text(node))?]),
            "binary_operator" if self.syntax.text(field("operator")?) == "+" => {
                let sides = vec![field("left")?, field("right")?];
                Some(sides).filter(|sides| !sides.iter().any(|side| is_string(*side)))
            }
            "subscript" => {
                let key = self.syntax.string(field("subscript")?)?;
                Some(vec![*self.entries(field("value")?).get(&key)?])
            }
            // As in `"""…""".splitlines()`.
            "call" => {
                let method = field("function")?;
                let object = method.child_by_field_name("object")?;
                let name = self.syntax.text(method.child_by_field_name("attribute")?);
                let keeps_lines = ["split", "splitlines", "strip"].contains(&name);
                keeps_lines.then(|| vec![object])
            }
            _ => None,
        }
    }

    /// What `+=`, `append` and `extend` add to a list. Under a condition, they make it computed.
    fn additions(&self, name: &str, depth: usize) -> Value {
        let methods = [format!("{name}.append"), format!("{name}.extend")];
        let assignments = self.assignments(name);
        let is_conditional = |node: &Node| node.start_position().column > 0;
        let mut value = Value {
            is_computed: assignments.len() > 1 && assignments.iter().any(is_conditional),
            ..Value::default()
        };
        for node in self.syntax.nodes() {
            let field = |field| node.child_by_field_name(field);
            let text = |name| field(name).map_or("", |node| self.syntax.text(node));
            let added = match node.kind() {
                "augmented_assignment" if text("left") == name => Vec::from_iter(field("right")),
                "call" if methods.iter().any(|method| method == text("function")) => {
                    field("arguments").map(children).unwrap_or_default()
                }
                _ => continue,
            };
            if node.start_position().column > 0 {
                value.is_computed = true;
                continue;
            }
            for part in added {
                // The list may be added to itself.
                value.extend(self.value(part, depth.min(2)));
            }
        }
        value
    }
}
