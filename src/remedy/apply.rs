//! Applies a remedy to a spec's text. The user's comments, order and layout stay as they are.

use anyhow::{Context, Result, bail};
use pep440_rs::Operator;
use pep508_rs::{Requirement, VersionOrUrl};
use toml_edit::{Array, DocumentMut, InlineTable, Item, Table, TableLike, Value};

use super::{Edit, Remedy};

/// Characters of a reason that go into its comment.
const MAX_REASON: usize = 160;

impl Remedy {
    /// Each key that changes gets a comment with `why`.
    pub fn apply(&self, spec: &str, why: &str) -> Result<String> {
        let mut editor = Editor {
            document: spec.parse()?,
            why: why
                .replace(char::is_control, " ")
                .chars()
                .take(MAX_REASON)
                .collect(),
        };
        for edit in &self.0 {
            editor.apply(edit)?;
        }
        Ok(editor.document.to_string())
    }
}

struct Editor {
    document: DocumentMut,
    why: String,
}

impl Editor {
    fn apply(&mut self, edit: &Edit) -> Result<()> {
        let keep_all = |_: &str| false;
        match edit {
            Edit::Set(setting, value) => self.set(setting.table(), setting.key(), value),
            Edit::Unset(setting) => {
                let table = self.document.get_mut(setting.table());
                if let Some(table) = table.and_then(Item::as_table_like_mut) {
                    table.remove(setting.key());
                }
                Ok(())
            }
            Edit::AddPip(pin) => self.add("pip", "packages", pin, |old| gives_way(old, pin)),
            Edit::Override(pin) => {
                let is_same = |old: &str| parsed(old).is_some_and(|old| old.name == pin.name);
                self.add("pip", "overrides", &pin.to_string(), is_same)
            }
            Edit::RemovePackage(name) => self.add("pip", "exclude", name.as_ref(), keep_all),
            Edit::AddApt(name) => self.add("apt", "packages", name, keep_all),
            Edit::AddAptWith(file) => bail!("no Debian package is known to have {file}"),
            Edit::SetEnv(name, value) => self.set_variable(name, value),
            Edit::AddPath(folder) => {
                let image = self.document.get("image");
                let old = image.and_then(|it| it.get("env")?.get("PYTHONPATH")?.as_str());
                let mut folders = Vec::from_iter(old.into_iter().flat_map(|old| old.split(':')));
                if !folders.contains(&folder.as_str()) {
                    folders.push(folder);
                }
                let path = folders.join(":");
                self.set_variable("PYTHONPATH", &path)
            }
            Edit::Writable(folder) => self.add("app", "writable", folder, keep_all),
            Edit::SkipImport(name) => self.add("smoke", "skip-imports", name.as_ref(), keep_all),
            Edit::Allow(rule) => self.add("stack", "allow", rule, keep_all),
            Edit::RemoveGpu(name) => {
                let cards = self.array("target", "gpus")?;
                cards.retain(|card| card.as_str() != Some(name));
                Ok(())
            }
        }
    }

    fn table(&mut self, name: &str) -> Result<&mut dyn TableLike> {
        let table = self.document.entry(name).or_insert(Table::new().into());
        if let Some(table) = table.as_table_mut().filter(|table| !table.is_dotted()) {
            table.set_implicit(false);
        }
        table.as_table_like_mut().context("it is not a table")
    }

    fn array(&mut self, table: &str, key: &str) -> Result<&mut Array> {
        let item = self.table(table)?.entry(key).or_insert(Array::new().into());
        item.as_array_mut().context("it is not a list")
    }

    fn set(&mut self, table: &str, key: &str, value: &str) -> Result<()> {
        if set_text(self.table(table)?, key, value) {
            self.comment(table, key, value);
        }
        Ok(())
    }

    fn set_variable(&mut self, name: &str, value: &str) -> Result<()> {
        let why = format!("{name}: {}", self.why);
        let variables = self.table("image")?.entry("env");
        let variables = variables.or_insert(InlineTable::new().into());
        let table = variables.as_table_like_mut().context("it is not a table")?;
        if !set_text(table, name, value) {
            return Ok(());
        }
        if let Some(table) = variables.as_table_mut() {
            put_comment(table, name, &why);
        } else if let Some(table) = variables.as_inline_table_mut() {
            table.fmt();
            self.comment("image", "env", name);
        }
        Ok(())
    }

    /// The item takes the place of those that `is_replaced`.
    fn add(
        &mut self,
        table: &str,
        key: &str,
        item: &str,
        is_replaced: impl Fn(&str) -> bool,
    ) -> Result<()> {
        let array = self.array(table, key)?;
        if array.iter().any(|old| old.as_str() == Some(item)) {
            return Ok(());
        }
        let old = array
            .iter()
            .position(|old| old.as_str().is_some_and(&is_replaced));
        let prefix = |value: &Value| Some(value.decor().prefix()?.as_str()?.to_owned());
        let line_start = array.iter().last().and_then(prefix);
        match (old, line_start.as_ref().and_then(|it| it.rsplit_once('\n'))) {
            (Some(index), _) => drop(array.replace(index, item)),
            (None, Some((_, indent))) => {
                // A comment after the last item must stay on that item's line.
                let trailing = array.trailing().as_str().unwrap_or_default();
                let prefix = format!("{}\n{indent}", trailing.trim_end());
                array.push_formatted(Value::from(item).decorated(prefix, ""));
                array.set_trailing("\n");
                array.set_trailing_comma(true);
            }
            (None, None) => array.push(item),
        }
        self.comment(table, key, item);
        Ok(())
    }

    /// An inline table has no room for one.
    fn comment(&mut self, table: &str, key: &str, subject: &str) {
        if let Some(table) = self.document.get_mut(table).and_then(Item::as_table_mut) {
            put_comment(table, key, &format!("{subject}: {}", self.why));
        }
    }
}

/// Says whether the value has changed. A comment after the old value was about that, and goes.
fn set_text(table: &mut dyn TableLike, key: &str, value: &str) -> bool {
    let item = table.entry(key).or_insert(Item::None);
    let is_new = item.as_str() != Some(value);
    if is_new {
        *item = toml_edit::value(value);
    }
    is_new
}

fn put_comment(table: &mut Table, key: &str, comment: &str) {
    if let Some(mut key) = table.key_mut(key) {
        let decor = key.leaf_decor_mut();
        let before = decor.prefix().and_then(|it| it.as_str()).unwrap_or("");
        decor.set_prefix(format!(
            "{before}# {}\n",
            comment.replace(char::is_control, " ")
        ));
    }
}

fn parsed(line: &str) -> Option<Requirement> {
    line.parse().ok()
}

/// Whether a new line says all that an old one does: the old one is a bare name or an upper bound.
fn gives_way(old: &str, new: &str) -> bool {
    let (Some(old), Some(new)) = (parsed(old), parsed(new)) else {
        return false;
    };
    let is_loose = match &old.version_or_url {
        Some(VersionOrUrl::VersionSpecifier(range)) => {
            range.iter().all(|it| *it.operator() == Operator::LessThan)
        }
        other => other.is_none(),
    };
    let is_plain = old.extras.is_empty() && old.marker.is_true();
    old.name == new.name && is_plain && is_loose && new.version_or_url.is_some()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::remedy::Setting;

    #[test]
    fn the_users_comments_and_layout_stay() {
        let spec = "# mine\n[stack]\ntensorflow = '2.20'\n\n[pip]\npackages = [\n  'a', # first\n  'numpy', # last\n]\n";
        let remedy = Remedy(vec![
            Edit::AddPip("numpy<2".into()),
            Edit::AddPip("b".into()),
            Edit::SetEnv("A".into(), "1".into()),
        ]);
        let expected = "# mine\n[stack]\ntensorflow = '2.20'\n\n[pip]\n# numpy<2: why\n# b: why\n\
            packages = [\n  'a', # first\n  \"numpy<2\", # last\n  \"b\",\n]\n\n[image]\n# A: why\nenv = { A = \"1\" }\n";
        assert_eq!(remedy.apply(spec, "why").unwrap(), expected);
        assert_eq!(remedy.apply(expected, "again").unwrap(), expected);
    }

    const LAYOUTS: [&str; 5] = [
        "[stack]\ntensorflow = 2.20\n[image.env]\nPYTHONPATH = '/a'\n",
        "stack = { tensorflow = '2' }\npip = { packages = ['a'] }\nimage = { env = { B = '1' } }",
        "stack.tensorflow = '2'\npip.packages = []\nimage.env.B = '1'\n",
        "[stack]\ntensorflow = '2'\n[[pip.indexes]]\nname = 'a'\n[smoke.job]\nseconds = 1",
        "[stack]\ntensorflow = '2'\n[pip]\npackages = [\n  'a'  # no comma\n]",
    ];

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: prop::test_runner::RngSeed::Fixed(1),
            failure_persistence: None,
            ..Default::default()
        })]

        #[test]
        fn any_reason_and_value_stay_text(layout in 0..LAYOUTS.len(), why in "(?s).*", value in "[^:\r\n]*") {
            let remedy = Remedy(vec![
                Edit::Set(Setting::TensorFlow, "<2.16".into()),
                Edit::AddPip("b".into()),
                Edit::SkipImport("c".parse().unwrap()),
                Edit::SetEnv("C".into(), value.clone()),
                Edit::AddPath("/app/lib".into()),
            ]);
            let text = remedy.apply(LAYOUTS[layout], &why).unwrap();
            let spec: toml::Table = text.parse().unwrap();
            prop_assert_eq!(spec["stack"]["tensorflow"].as_str(), Some("<2.16"));
            prop_assert!(spec["pip"]["packages"].as_array().unwrap().contains(&"b".into()));
            prop_assert_eq!(spec["image"]["env"]["C"].as_str(), Some(&*value));
            prop_assert!(spec["image"]["env"]["PYTHONPATH"].as_str().unwrap().ends_with("/app/lib"));
        }
    }
}
