//! Every remedy leads to a lock: a refused spec with its edits made is refused no more.

use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::test_runner::RngSeed;

use super::memory::Memory;
use super::search;
use crate::remedy::{Edit, Setting};
use crate::util::error::{describe, failure_of};

const INDEX: [&str; 11] = [
    "numpy 1.18.5 2020-06-03",
    "numpy 1.26.4 2024-02-05",
    "numpy 2.1.0 2024-08-18",
    "protobuf 3.20.3 2022-09-29",
    "protobuf 4.25.0 2023-11-01",
    "h5py 2.10.0 2019-09-06",
    "h5py 3.1.0 2020-11-06",
    "tensorflow-addons 0.23.0 2023-11-28",
    "nvidia-cudnn-cu12 9.1.0.70 2024-04-22",
    "nvidia-cudnn-cu11 8.9.6.50 2023-11-01",
    "nvidia-cublas-cu12 12.1.3.1 2023-04-19",
];

const PINS: [&str; 7] = [
    "numpy>=2",
    "protobuf==4.25.0",
    "h5py==3.1.0",
    "tensorflow-addons",
    "nvidia-cudnn-cu12==9.1.0.70",
    "nvidia-cudnn-cu11==8.9.6.50",
    "nvidia-cublas-cu12==12.1.3.1",
];

#[derive(Clone, Debug, Default)]
struct Draft {
    settings: Vec<(Setting, String)>,
    gpus: Vec<String>,
    packages: Vec<String>,
    overrides: Vec<String>,
    allow: Vec<String>,
}

impl Draft {
    fn text(&self) -> String {
        let Self {
            gpus,
            packages,
            overrides,
            allow,
            ..
        } = self;
        let mut text = format!("stack.allow = {allow:?}\ntarget.gpus = {gpus:?}\n");
        text += &format!("pip.packages = {packages:?}\npip.overrides = {overrides:?}\n");
        for (setting, value) in &self.settings {
            let table = if *setting == Setting::Driver {
                "target"
            } else {
                "stack"
            };
            text += &format!("{table}.{} = '{value}'\n", setting.key());
        }
        text
    }

    fn edit(&mut self, edit: &Edit) {
        match edit {
            Edit::Set(setting, value) => {
                self.edit(&Edit::Unset(*setting));
                self.settings.push((*setting, value.clone()));
            }
            Edit::Unset(setting) => self.settings.retain(|(other, _)| other != setting),
            Edit::Override(pin) => self.overrides.push(pin.to_string()),
            Edit::Allow(rule) => self.allow.push(rule.clone()),
            Edit::RemovePackage(name) => self.packages.retain(|it| !it.starts_with(name.as_ref())),
            Edit::RemoveGpu(name) => self.gpus.retain(|other| other != name),
            other => panic!("the lock has no cause to ask for {other:?}"),
        }
    }

    /// Gives how many remedies there were.
    fn assert_each_remedy_works(&self) -> usize {
        let index = Memory::of(&INDEX);
        let Err(error) = search(&self.text(), &index, None) else {
            return 0;
        };
        let remedies = &failure_of(&error).unwrap().remedies;
        assert!(!remedies.is_empty(), "{}", describe(&error));
        for remedy in remedies {
            let mut edited = self.clone();
            remedy.0.iter().for_each(|edit| edited.edit(edit));
            if let Err(again) = search(&edited.text(), &index, None) {
                panic!(
                    "{}\nand with {remedy}:\n{}",
                    describe(&error),
                    describe(&again)
                );
            }
        }
        remedies.len()
    }
}

fn maybe(
    setting: Setting,
    values: &'static [&str],
) -> impl Strategy<Value = Option<(Setting, String)>> {
    prop::option::weighted(
        0.25,
        select(values).prop_map(move |value| (setting, value.to_string())),
    )
}

prop_compose! {
    fn drafts()(
        tensorflow in select(&["latest", "<2", "1.15", "2.4", "2.10", "2.14", "2.15", "2.18", "2.20"][..]),
        python in maybe(Setting::Python, &["3.6", "3.8", "3.11", "3.13"]),
        cuda in maybe(Setting::Cuda, &["none", "10.0", "11.2", "11.8", "12.3", "12.9"]),
        cudnn in maybe(Setting::Cudnn, &["7.6", "8", "8.9", "9.3"]),
        driver in maybe(Setting::Driver, &["470.82", "535.104.05", "580.65.06"]),
        gpus in subsequence(&["K80", "V100", "A100", "H100", "RTX 5090"][..], 0..=2),
        packages in subsequence(&PINS[..], 0..=2),
    ) -> Draft {
        let release = Some((Setting::TensorFlow, tensorflow.to_owned()));
        Draft {
            settings: [release, python, cuda, cudnn, driver].into_iter().flatten().collect(),
            gpus: gpus.into_iter().map(String::from).collect(),
            packages: packages.into_iter().map(String::from).collect(),
            ..Draft::default()
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: RngSeed::Fixed(1), failure_persistence: None, max_shrink_iters: 20, ..Default::default() })]

    #[test]
    fn every_remedy_leads_to_a_lock(draft in drafts()) {
        draft.assert_each_remedy_works();
    }
}

#[test]
fn a_pinned_cudnn_gets_no_release_of_another_cuda() {
    let draft = Draft {
        settings: vec![(Setting::TensorFlow, "2.18".into())],
        packages: vec!["nvidia-cudnn-cu12==9.1.0.70".into()],
        ..Draft::default()
    };
    assert!(draft.assert_each_remedy_works() > 0);
}
