//! The model layer.

use anyhow::{Result, bail};

use crate::layer::FileTree;
use crate::layer::folder::Rules;
use crate::spec::Spec;

pub fn scan(spec: &Spec) -> Result<Option<FileTree>> {
    let Some(model) = &spec.model else {
        return Ok(None);
    };
    let root = fs_err::canonicalize(spec.existing(&model.path, model.path.get_ref())?)?;
    if !["saved_model.pb", "saved_model.pbtxt"]
        .iter()
        .any(|name| root.join(name).is_file())
    {
        let failure = spec.fault(
            &model.path,
            format!("{} holds no saved_model.pb", model.path.get_ref().display()),
            "",
        );
        bail!(failure.hint(
            "name the folder of one version of a SavedModel; \
                     Keras 3 writes one with model.export(FOLDER)"
        ));
    }
    // A model is whole or useless, and its files are of the kinds that git is told to ignore.
    let rules = Rules {
        table: "a [[files]] in place of [model]",
        keeps_ignored: true,
        ..Rules::default()
    };
    let files = rules.checked("the model", rules.list(&root, |_, _| false)?, &[])?;
    let folder = model.folder();
    let mut contents = FileTree::default();
    contents.merge(files, |path| Some(format!("{folder}/{path}")))?;
    Ok(Some(contents))
}
