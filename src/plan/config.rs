//! How the image runs: its environment, user and entry point.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Serialize;
use serde_json::{Value, json};

use super::links::CUDA_HOME;
use super::{Plan, app};
use crate::error::Failure;
use crate::layer::MTIME;
use crate::oci::Image;
use crate::runtime::{DRIVER_FOLDER, SYSTEM_PATH};
use crate::sources::PREFIX;

#[derive(Serialize)]
pub struct Config {
    pub env: BTreeMap<String, String>,
    pub labels: BTreeMap<String, String>,
    pub user: Option<String>,
    pub workdir: Option<String>,
    pub entrypoint: Vec<String>,
    pub cmd: Vec<String>,
}

impl Plan<'_> {
    pub fn config(&self, base: &Image) -> Config {
        let (spec, stack, inherited) = (self.spec, &self.lock.stack, base.settings());
        let pairs = inherited.env.iter().flatten().filter_map(|entry| entry.split_once('='));
        let mut env: BTreeMap<String, String> = pairs.map(|(name, value)| (name.into(), value.into())).collect();
        let mut defaults = vec![("PATH", SYSTEM_PATH), ("LANG", "C.UTF-8"), ("PYTHONUNBUFFERED", "1")];
        let mut paths = vec![("PATH", format!("{PREFIX}/bin"))];
        if stack.cuda.is_some() {
            defaults.extend([("NVIDIA_VISIBLE_DEVICES", "all"), ("NVIDIA_DRIVER_CAPABILITIES", "compute,utility")]);
            paths.insert(0, ("PATH", format!("{CUDA_HOME}/bin:/usr/local/nvidia/bin")));
            paths.push(("LD_LIBRARY_PATH", format!("/usr/local/nvidia/lib:{DRIVER_FOLDER}")));
        }
        for (name, value) in defaults {
            env.entry(name.into()).or_insert(value.into());
        }
        for (name, first) in paths {
            env.entry(name.into()).and_modify(|rest| *rest = format!("{first}:{rest}")).or_insert(first);
        }
        env.extend(spec.image.env.iter().map(|(name, value)| (name.0.clone(), value.clone())));

        let mut labels = BTreeMap::from([("imgforge.stack".to_owned(), stack.to_string())]);
        labels.extend(spec.image.labels.clone());
        let (entrypoint, args) = (spec.app.command.clone(), spec.app.args.clone());
        Config {
            env,
            labels,
            user: spec.image.user.clone(),
            workdir: spec
                .app
                .source
                .as_ref()
                .map(|_| app::FOLDER.into())
                .or(inherited.working_dir.filter(|it| !it.is_empty())),
            cmd: if entrypoint.is_empty() && args.is_empty() { vec!["python".into()] } else { args },
            entrypoint,
        }
    }

    /// The whole config but for its layers. What we do not set, such as a base's ports and health check, stays.
    pub fn config_json(&self, base: &Image) -> Result<Value> {
        let Config { env, labels, user, workdir, entrypoint, cmd } = self.config(base);
        let mut config = base.config_json()["config"].as_object().cloned().unwrap_or_default();
        let mut all_labels = config.get("Labels").and_then(Value::as_object).cloned().unwrap_or_default();
        all_labels.extend(labels.into_iter().map(|(name, value)| (name, value.into())));
        let env: Vec<String> = env.iter().map(|(name, value)| format!("{name}={value}")).collect();
        let own = json!({ "Env": env, "Labels": all_labels, "User": user, "WorkingDir": workdir, "Entrypoint": entrypoint, "Cmd": cmd });
        config.extend(own.as_object().cloned().unwrap_or_default());
        config.retain(|key, value| !value.is_null() && *value != json!([]) && key != "Image");

        let epoch =
            std::env::var("SOURCE_DATE_EPOCH").ok().filter(|text| !text.is_empty()).unwrap_or(MTIME.to_string());
        let created = epoch.trim().parse().ok().and_then(|seconds| jiff::Timestamp::from_second(seconds).ok());
        let created = created.ok_or_else(|| {
            Failure::usage(format!("SOURCE_DATE_EPOCH is `{epoch}`")).hint("set it to seconds since 1970")
        })?;
        let names = base.layers.iter().map(|_| "base").chain(self.steps.iter().map(|step| step.name.as_str()));
        let constant = jiff::Timestamp::from_second(MTIME as i64)?;
        let history: Vec<Value> =
            names.map(|name| json!({ "created": constant, "created_by": format!("imgforge: {name}") })).collect();
        Ok(json!({ "created": created, "config": config, "history": history }))
    }
}
