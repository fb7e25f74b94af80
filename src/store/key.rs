//! Typed cache keys. Each kind of cached thing has a type that holds all that it depends on.

use std::marker::PhantomData;

use serde::{Serialize, Serializer};

use crate::util::digest::Digest;

pub trait KeyInputs {
    /// Raise this when the code that makes the value makes another from the same inputs. A release
    /// then never uses what older code made.
    const VERSION: u32;
    /// What the key stands for.
    type Value;

    /// The inputs as they are hashed. A layer's key is in its image's digest, so order matters.
    fn hashed(&self) -> impl Serialize;

    fn key(&self) -> CacheKey<Self::Value> {
        CacheKey {
            digest: Digest::of_json(&(Self::VERSION, self.hashed())),
            value: PhantomData,
        }
    }
}

/// Implements `KeyInputs`. The closure gives what is hashed, beside the type's name.
macro_rules! key_inputs {
    ($type:ty => $value:ty, version $version:expr, |$inputs:ident| $hashed:expr) => {
        impl $crate::store::KeyInputs for $type {
            const VERSION: u32 = $version;
            type Value = $value;

            fn hashed(&self) -> impl serde::Serialize {
                let $inputs = self;
                (stringify!($type), $hashed)
            }
        }
    };
}
pub(crate) use key_inputs;

/// The key of a `T`. Only `KeyInputs::key` makes one.
pub struct CacheKey<T> {
    digest: Digest,
    value: PhantomData<fn() -> T>,
}

impl<T> CacheKey<T> {
    pub fn digest(&self) -> Digest {
        self.digest
    }
}

impl<T> Clone for CacheKey<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for CacheKey<T> {}

impl<T> Serialize for CacheKey<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.digest.serialize(serializer)
    }
}
