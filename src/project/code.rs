//! What the project's Python files and notebooks import and use.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use lazy_regex::regex;
use serde_json::Value;
use tree_sitter::Node;
use walkdir::{DirEntry, WalkDir};

use crate::util::python_syntax::{Syntax, children};
use crate::util::text_file::read_text_up_to;

/// The files nearest to the top are read first.
const MAX_FILES: usize = 2000;
const MAX_DEPTH: usize = 6;
/// A notebook holds its pictures.
const MAX_FILE_MIB: u64 = 8;

#[derive(Default)]
pub struct Code {
    pub files: Vec<Module>,
    /// By each folder, the modules and packages in it. The top is the empty text.
    folders: BTreeMap<String, BTreeSet<String>>,
}

#[derive(Default)]
pub struct Module {
    /// From the project's folder.
    pub path: String,
    /// What it imports as it starts, and cannot do without.
    pub imports: BTreeSet<String>,
    /// The same for relative imports, without their dots.
    pub relative_imports: BTreeSet<String>,
    /// Each dotted name that it uses of any import, such as `tensorflow.train.Saver`.
    pub names: BTreeSet<String>,
    /// The texts in it that name a shared library.
    pub libraries: Vec<String>,
    pub runs_nvcc: bool,
    /// Whether it has functions or classes, and no statement at its top that would use them.
    pub only_defines: bool,
    pub has_main: bool,
    pub is_python_2: bool,
}

/// The project's files, nearest to the top first, less hidden folders and environments.
pub fn paths(folder: &Path, depth: usize) -> Vec<String> {
    let is_own = |entry: &DirEntry| {
        let name = entry.file_name().to_string_lossy();
        let is_environment = ["pyvenv.cfg", "conda-meta"]
            .iter()
            .any(|mark| entry.path().join(mark).exists());
        let is_foreign = ["site-packages", "node_modules", "__pycache__"].contains(&&*name);
        let is_hidden = name.starts_with('.') && name != ".binder";
        entry.depth() == 0
            || !entry.file_type().is_dir()
            || !(is_hidden || is_foreign || is_environment)
    };
    let entries = WalkDir::new(folder)
        .max_depth(depth)
        .into_iter()
        .filter_entry(is_own);
    let files = entries
        .flatten()
        .filter(|entry| !entry.file_type().is_dir());
    let relative =
        |entry: DirEntry| Some(entry.path().strip_prefix(folder).ok()?.to_str()?.to_owned());
    let mut paths: Vec<String> = files.filter_map(relative).collect();
    paths.sort_by_cached_key(|path| (path.matches('/').count(), path.clone()));
    paths
}

impl Code {
    pub fn scan(folder: &Path) -> Self {
        let mut code = Self::default();
        let mut sources = paths(folder, MAX_DEPTH);
        sources.retain(|path| path.ends_with(".py") || path.ends_with(".ipynb"));
        for path in &sources {
            let parts = Vec::from_iter(path.trim_end_matches(".py").split('/'));
            for (depth, name) in parts.iter().enumerate() {
                let names = code.folders.entry(parts[..depth].join("/")).or_default();
                names.insert(name.to_string());
            }
        }
        for path in sources.into_iter().take(MAX_FILES) {
            if let Some(text) = source(folder.join(&path)) {
                code.files.push(Module::read(path, &text));
            }
        }
        code
    }

    /// Whether any file or folder of the project has this name.
    pub fn has_name(&self, name: &str) -> bool {
        self.folders.values().any(|names| names.contains(name))
    }

    /// Whether `import name` in a file finds the project's own code. Code that changes `sys.path` may
    /// find it in any folder that is not itself a package.
    pub fn is_on_path(&self, name: &str, importer: &Module) -> bool {
        let changes_path = self
            .files
            .iter()
            .any(|file| file.names.contains("sys.path"));
        let (own_folder, _) = importer.path.rsplit_once('/').unwrap_or_default();
        let mut holders = self
            .folders
            .iter()
            .filter(|(_, names)| names.contains(name));
        holders.any(|(folder, names)| {
            let is_package = names.contains("__init__");
            let is_beside = folder == own_folder && (!is_package || importer.has_main);
            ["", "src"].contains(&folder.as_str()) || is_beside || changes_path && !is_package
        })
    }

    /// Whether the script, or a file that it imports, imports TensorFlow or Keras.
    pub fn reaches_tensorflow(&self, script: &Module) -> bool {
        let files = self.reached_from(&script.path);
        let names = files.iter().flat_map(|file| &file.names);
        let mut tops = names.filter_map(|name| name.split('.').next());
        tops.any(|top| top.starts_with("tensorflow") || top.contains("keras") || top == "tflearn")
    }

    /// The script, and the files that it imports, which are found by their names alone.
    pub fn reached_from(&self, script: &str) -> Vec<&Module> {
        let mut reached: Vec<&Module> = self
            .files
            .iter()
            .filter(|file| file.path == script)
            .collect();
        let mut next = 0;
        while let Some(&importer) = reached.get(next) {
            next += 1;
            for file in &self.files {
                let module = file
                    .path
                    .trim_end_matches(".py")
                    .trim_end_matches("/__init__");
                let module = format!(".{}", module.replace('/', "."));
                let is_imported = importer
                    .imports
                    .union(&importer.relative_imports)
                    .any(|name| {
                        let parents = name.match_indices('.').map(|(end, _)| &name[..end]);
                        parents
                            .chain([name.as_str()])
                            .any(|name| module.ends_with(&format!(".{name}")))
                    });
                if is_imported && reached.iter().all(|other| other.path != file.path) {
                    reached.push(file);
                }
            }
        }
        reached
    }
}

fn source(path: PathBuf) -> Option<String> {
    let text = read_text_up_to(&path, MAX_FILE_MIB).ok()?;
    if path.extension()? == "py" {
        return Some(text);
    }
    let notebook: Value = serde_json::from_str(&text).ok()?;
    let mut lines = Vec::new();
    for cell in notebook["cells"]
        .as_array()?
        .iter()
        .filter(|cell| cell["cell_type"] == "code")
    {
        let whole = std::slice::from_ref(&cell["source"]);
        let pieces = cell["source"].as_array().map_or(whole, Vec::as_slice);
        let text: String = pieces.iter().filter_map(Value::as_str).collect();
        let python = text
            .lines()
            .filter(|line| !line.trim_start().starts_with(['%', '!']));
        lines.extend(python.map(String::from));
    }
    Some(lines.join("\n"))
}

impl Module {
    fn read(path: String, text: &str) -> Self {
        let syntax = Syntax::parse(text);
        let mut module = Self {
            path,
            ..Self::default()
        };
        let top = syntax.nodes().next().map(children).unwrap_or_default();
        let acts = |node: &Node| match node.kind() {
            "expression_statement" => node.child(0).is_some_and(|it| it.kind() == "call"),
            kind => [
                "if_statement",
                "for_statement",
                "while_statement",
                "with_statement",
                "try_statement",
                "print_statement",
            ]
            .contains(&kind),
        };
        let defines = top.iter().any(|node| node.kind().ends_with("_definition"));
        module.only_defines = defines && !top.iter().any(acts);
        // What each imported name stands for.
        let mut meanings = BTreeMap::new();
        for node in syntax.nodes() {
            let text = syntax.text(node);
            match node.kind() {
                "import_statement" | "import_from_statement" => {
                    for (name, full) in imported(&syntax, node) {
                        let is_relative = text.starts_with("from .");
                        if node.start_position().column == 0 && is_relative {
                            module.relative_imports.insert(full.clone());
                        } else if node.start_position().column == 0 {
                            module.imports.insert(full.clone());
                        }
                        // Code under `try` or `if` is often there for another release.
                        if !is_guarded(node) {
                            module.names.insert(full.clone());
                        }
                        let whole = if text.starts_with("import")
                            && full.starts_with(&format!("{name}."))
                        {
                            name.clone()
                        } else {
                            full
                        };
                        meanings.insert(name, whole);
                    }
                }
                "string" => {
                    let value = syntax.string(node).unwrap_or_default();
                    module.runs_nvcc |= text
                        .trim_start_matches(['f', '"', '\''])
                        .starts_with("nvcc ");
                    module
                        .libraries
                        .extend(Some(value).filter(|it| it.ends_with(".so")));
                }
                "attribute" if !is_for_another_release(&syntax, node) => {
                    let (first, rest) = text.split_once('.').unwrap_or_default();
                    let meaning = meanings.get(first).filter(|_| !rest.contains(['(', '[']));
                    module
                        .names
                        .extend(meaning.map(|meaning| format!("{meaning}.{rest}")));
                }
                "call" => module.names.extend(keras_call(&syntax, node, &meanings)),
                // As in `tf = tf.compat.v1`.
                "assignment" => {
                    let side = |name| {
                        node.child_by_field_name(name)
                            .map_or("", |side| syntax.text(side))
                    };
                    if side("right").ends_with(".compat.v1") {
                        meanings.insert(side("left").into(), "tensorflow.compat.v1".into());
                    }
                }
                "if_statement" => module.has_main |= text.starts_with("if __name__"),
                "print_statement" => module.is_python_2 |= !text[5..].trim_start().starts_with('('),
                _ => {}
            }
        }
        module
    }
}

/// `method.NAME` for a method, and `keyword.NAME` for each keyword that is given to Keras.
fn keras_call(syntax: &Syntax, call: Node, meanings: &BTreeMap<String, String>) -> Vec<String> {
    let field = |name| call.child_by_field_name(name);
    let function = field("function").map_or("", |node| syntax.text(node));
    let method = function.rsplit_once('.').map(|(_, method)| method);
    let mut names = Vec::from_iter(method.map(|method| format!("method.{method}")));
    let meaning = meanings.get(function.split('.').next().unwrap_or(function));
    let is_keras = function.contains("keras") || meaning.is_some_and(|full| full.contains("keras"));
    if is_keras || method == Some("fit_generator") {
        let arguments = field("arguments").map(children).unwrap_or_default();
        let keywords = arguments
            .iter()
            .filter_map(|argument| argument.child_by_field_name("name"));
        names.extend(keywords.map(|keyword| format!("keyword.{}", syntax.text(keyword))));
    }
    names
}

/// Whether the code is one of the ways that a `try`, or a test of the version, chooses between.
fn is_for_another_release(syntax: &Syntax, node: Node) -> bool {
    let mut parents = std::iter::successors(node.parent(), Node::parent);
    parents.any(|parent| {
        let condition = parent.child_by_field_name("condition");
        let tests_release =
            condition.is_some_and(|it| regex!("(?i)version|hasattr").is_match(syntax.text(it)));
        let catches_absence = |clause: &Node| {
            let head = syntax.text(*clause).lines().next().unwrap_or_default();
            clause.kind() == "except_clause"
                && regex!("AttributeError|ImportError|except *:").is_match(head)
        };
        tests_release
            || parent.kind() == "except_clause"
            || parent.kind() == "try_statement" && children(parent).iter().any(catches_absence)
    })
}

fn is_guarded(node: Node) -> bool {
    let mut parents = std::iter::successors(node.parent(), Node::parent);
    parents.any(|parent| ["try_statement", "if_statement"].contains(&parent.kind()))
}

/// Each name that an import binds, with the dotted name that it imports.
fn imported(syntax: &Syntax, statement: Node) -> Vec<(String, String)> {
    let from = statement.child_by_field_name("module_name");
    let from_text = from.map(|from| syntax.text(from).trim_start_matches('.'));
    let mut bound = Vec::new();
    for item in children(statement)
        .into_iter()
        .filter(|item| Some(*item) != from)
    {
        let field = |name| item.child_by_field_name(name).map(|node| syntax.text(node));
        let name = field("name").unwrap_or(syntax.text(item));
        let first = name.split('.').next().unwrap_or(name);
        let full = match from_text {
            Some(from) if !from.is_empty() => format!("{from}.{name}"),
            _ => name.to_owned(),
        };
        bound.push((field("alias").unwrap_or(first).to_owned(), full));
    }
    bound
}
