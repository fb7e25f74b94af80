//! The users and groups of an image.

use anyhow::{Result, bail};

use super::{Owner, Rootfs};
use crate::util::error::Failure;

#[cfg_attr(not(target_os = "linux"), expect(dead_code))]
pub struct Account {
    pub owner: Owner,
    /// Its own group, and those that it is a member of.
    pub groups: Vec<u32>,
    pub home: String,
}

/// A line of /etc/passwd or /etc/group.
struct Entry {
    name: String,
    id: u32,
    /// A user's group, or a group's members.
    fourth: String,
    home: Option<String>,
}

impl Rootfs {
    /// The account of `USER[:GROUP]`, as an engine would find it.
    pub fn account(&self, text: &str) -> Result<Account> {
        let (user, group) = match text.split_once(':') {
            Some((user, group)) => (user, Some(group)),
            None => (text, None),
        };
        let user = self.entry("/etc/passwd", user)?;
        let gid = match group {
            Some(group) => self.entry("/etc/group", group)?.id,
            None => user.fourth.parse().unwrap_or(0),
        };
        let mut groups = vec![gid];
        if group.is_none() && !user.name.is_empty() {
            let has_user = |group: &Entry| group.fourth.split(',').any(|name| name == user.name);
            let joined = self.entries("/etc/group").into_iter().filter(has_user);
            groups.extend(joined.map(|group| group.id));
        }
        Ok(Account {
            owner: Owner { uid: user.id, gid },
            groups,
            home: user.home.unwrap_or("/".into()),
        })
    }

    /// The owner that `USER[:GROUP]` stands for. As in `COPY --chown`, a number alone is both.
    pub fn owner(&self, text: &str) -> Result<Owner> {
        match text.parse() {
            Ok(id) => Ok(Owner { uid: id, gid: id }),
            Err(_) => Ok(self.account(text)?.owner),
        }
    }

    /// A number needs no line.
    fn entry(&self, file: &str, key: &str) -> Result<Entry> {
        let number = key.parse().ok();
        let mut entries = self.entries(file).into_iter();
        if let Some(entry) = entries.find(|entry| entry.name == key || Some(entry.id) == number) {
            return Ok(entry);
        }
        let Some(id) = number else {
            let failure = Failure::usage(format!("the image's {file} has no `{key}`"));
            bail!(failure.hint("add it with `useradd` in a [[run]] step, or give a number"));
        };
        Ok(Entry {
            name: String::new(),
            id,
            fourth: String::new(),
            home: None,
        })
    }

    fn entries(&self, file: &str) -> Vec<Entry> {
        let entry = |line: &str| {
            let fields: Vec<&str> = line.split(':').collect();
            Some(Entry {
                name: fields[0].into(),
                id: fields.get(2)?.parse().ok()?,
                fourth: fields.get(3)?.to_string(),
                home: fields.get(5).map(|home| home.to_string()),
            })
        };
        let text = self.text(file).unwrap_or_default();
        text.lines().filter_map(entry).collect()
    }
}
