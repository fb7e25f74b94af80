//! The image's environment variables.

use std::collections::BTreeMap;

use lazy_regex::regex;
use regex::Captures;

use super::Plan;
use crate::compat::CudaFrom;
use crate::oci::RunConfig;
use crate::util::image_paths::{
    CERTIFICATE_VARIABLES, CERTIFICATES, CUDA_HOME, DRIVER_FOLDER, DRIVER_PROGRAMS, OPS, PYTHON,
    SYSTEM_PATH,
};

/// A chain of variables that name each other is followed this far.
const MAX_DEPTH: usize = 4;
const REQUIRE_CUDA: &str = "NVIDIA_REQUIRE_CUDA";

impl Plan<'_> {
    pub(super) fn environment(&self, inherited: &RunConfig) -> BTreeMap<String, String> {
        let mut defaults = vec![
            ("PATH", SYSTEM_PATH),
            ("LANG", "C.UTF-8"),
            ("PYTHONUNBUFFERED", "1"),
        ];
        defaults.extend(CERTIFICATE_VARIABLES.map(|name| (name, CERTIFICATES)));
        // Each goes in front of what its variable holds by then.
        let mut folders = Vec::new();
        if !self.spec.ops.is_empty() {
            defaults.push(("IMGFORGE_OPS_DIR", OPS));
        }
        if self.lock.stack.cuda.is_some() {
            defaults.push(("NVIDIA_VISIBLE_DEVICES", "all"));
            defaults.push(("NVIDIA_DRIVER_CAPABILITIES", "compute,utility"));
            folders.push(("PATH", format!("{CUDA_HOME}/bin:{DRIVER_PROGRAMS}")));
            folders.push((
                "LD_LIBRARY_PATH",
                format!("/usr/local/nvidia/lib:{DRIVER_FOLDER}"),
            ));
        }
        folders.push(("PATH", format!("{PYTHON}/bin")));

        let pairs = inherited
            .env
            .iter()
            .flatten()
            .filter_map(|entry| entry.split_once('='));
        let mut env = BTreeMap::<String, String>::new();
        for (name, value) in defaults.into_iter().chain(pairs) {
            env.insert(name.into(), value.into());
        }
        // NVIDIA's runtime refuses a host whose driver is older than the base's CUDA, though the
        // image may use another. An empty value would make it read CUDA_VERSION.
        let has_demand = env.contains_key(REQUIRE_CUDA) || env.contains_key("CUDA_VERSION");
        if let Some(cuda) = &self.lock.stack.cuda
            && cuda.from != CudaFrom::Base
            && has_demand
        {
            env.insert(
                REQUIRE_CUDA.into(),
                format!("cuda>={}.0", cuda.version.major()),
            );
        }
        for (name, first) in folders {
            let value = env
                .get(name)
                .map_or(first.clone(), |rest| format!("{first}:{rest}"));
            env.insert(name.into(), value);
        }
        let own = self.spec.image.env.iter();
        let own = own
            .map(|(name, value)| (name.0.as_str(), value.as_str()))
            .collect();
        let expansion = Expansion { own, below: &env };
        let mut whole = env.clone();
        for name in expansion.own.keys() {
            whole.insert(name.to_string(), expansion.value(&[name]));
        }
        whole
    }
}

/// Fills in the variables that the spec's values name. A `$` before anything else is text.
struct Expansion<'a> {
    own: BTreeMap<&'a str, &'a str>,
    /// What the base and imgforge set.
    below: &'a BTreeMap<String, String>,
}

impl Expansion<'_> {
    /// The value of the spec's variable that ends `chain`. Each name before it has named the next.
    fn value(&self, chain: &[&str]) -> String {
        let named = regex!(r"(\\)?\$(?:(\w+)|\{(\w+)\})");
        let own_name = chain[chain.len() - 1];
        let mut lacks_itself = false;
        let value = named.replace_all(self.own[own_name], |found: &Captures| {
            let name = found
                .get(2)
                .or(found.get(3))
                .map_or("", |name| name.as_str());
            let may_follow = !chain.contains(&name) && chain.len() < MAX_DEPTH;
            let is_known = self.own.contains_key(name) || self.below.contains_key(name);
            match self.below.get(name) {
                _ if is_known && found.get(1).is_some() => found[0][1..].to_owned(),
                _ if may_follow && self.own.contains_key(name) => {
                    self.value(&[chain, &[name]].concat())
                }
                Some(value) => value.clone(),
                None if name == own_name => {
                    lacks_itself = true;
                    String::new()
                }
                None => found[0].to_owned(),
            }
        });
        // In a list of folders, an empty entry stands for the working folder.
        match lacks_itself {
            true => value.trim_matches(':').to_owned(),
            false => value.into_owned(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Expansion;

    #[test]
    fn a_value_takes_the_image_s_variables_and_keeps_other_dollars() {
        let below = [("PATH".to_owned(), "/bin".to_owned())].into();
        for (name, given, expected) in [
            ("PATH", "/opt/bin:$PATH", "/opt/bin:/bin"),
            ("PATH", "${TOOLS}/bin:${PATH}", "/tools/bin:/bin"),
            ("PYTHONPATH", "/app:$PYTHONPATH", "/app"),
            (
                "PROMPT",
                r"\$PATH pa$$word $5 ${UNSET}",
                "$PATH pa$$word $5 ${UNSET}",
            ),
        ] {
            let own = [("TOOLS", "/tools"), (name, given)].into();
            let expansion = Expansion { own, below: &below };
            assert_eq!(expansion.value(&[name]), expected);
        }
    }
}
