//! Tags, with the stack's versions filled in.

use std::collections::BTreeMap;

use anyhow::Result;
use handlebars::{Handlebars, RenderErrorReason};

use super::Spec;
use crate::compat::Stack;
use crate::oci::Reference;
use crate::util::error::Failure;
use crate::util::text::list;
use crate::util::version::minor_of;

impl Spec {
    /// The spec's tags, or `replacements` if there are any.
    pub(crate) fn tags(
        &self,
        stack: &Stack,
        replacements: &[String],
        variables: &[(String, String)],
    ) -> Result<Vec<Reference>> {
        let cuda = stack.cuda.as_ref();
        let full = stack.tensorflow.to_string().replace('+', "-");
        let or_none = |version: Option<String>| version.unwrap_or("none".into());
        let mut values = BTreeMap::from([
            ("tensorflow", minor_of(&stack.tensorflow).to_string()),
            ("tensorflow_full", full),
            ("python", stack.python.to_string()),
            ("cuda", or_none(cuda.map(|it| it.version.to_string()))),
            ("cudnn", or_none(cuda.map(|it| it.cudnn.to_string()))),
        ]);
        for (name, value) in variables {
            values.insert(name, value.clone());
        }
        if !replacements.is_empty() {
            return replacements
                .iter()
                .map(|tag| Ok(fill(tag, &values)?))
                .collect();
        }
        let mut tags = Vec::new();
        for tag in &self.image.tags {
            let filled = fill(tag.get_ref(), &values);
            tags.push(filled.map_err(|failure| failure.at(self.place(tag), ""))?);
        }
        Ok(tags)
    }
}

fn fill(template: &str, values: &BTreeMap<&str, String>) -> Result<Reference, Failure> {
    let mut handlebars = Handlebars::new();
    handlebars.set_strict_mode(true);
    handlebars.register_escape_fn(handlebars::no_escape);
    let rendered = handlebars.render_template(template, values);
    let text = rendered.map_err(|error| match error.reason() {
        RenderErrorReason::MissingVariable(Some(name)) => {
            let known = list(values.keys());
            Failure::usage(format!("the tag's `{name}` has no value"))
                .hint(format!("pass --var {name}=VALUE, or use one of {known}"))
        }
        _ => Failure::usage(format!("the braces in the tag `{template}` are not closed")),
    })?;
    Reference::tagged(&text).map_err(|error| Failure::usage(format!("{error:#}")))
}
