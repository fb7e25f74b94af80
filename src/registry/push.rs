//! Uploads. Each blob goes in one request, since no chunk size suits GHCR, ECR and Artifact Registry at once.

use std::io::Read;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Context, Result};
use reqwest::blocking::Body;
use reqwest::{Method, header};
use url::Url;

use super::{CONNECTIONS, Repository};
use crate::digest::{BUFFER, Digest};
use crate::events::{self, Task};
use crate::oci::Image;
use crate::parallel;
use crate::store::Store;

/// An upload slower than this, in bytes a second, is taken to be dead.
const SLOWEST: u64 = 50_000;

impl Repository<'_> {
    /// Opens an upload and cancels it, so that a wrong name or password shows before a build and not after it.
    pub fn check_access(&self) -> Result<()> {
        let location = self.start_upload()?;
        // Not every registry can cancel one, and each drops it in time.
        let _ = self.send(Method::DELETE, &location, Ok);
        Ok(())
    }

    /// Uploads the blobs that the repository lacks. No tag or digest names them yet.
    pub fn push_blobs(&self, store: &Store, image: &Image) -> Result<()> {
        let mut blobs: Vec<_> = image.layers.iter().map(|layer| (layer.digest, layer.size)).collect();
        blobs.push(store.put_blob(image.config.as_bytes(), None)?);
        blobs.sort_by_key(|(digest, size)| (std::cmp::Reverse(*size), *digest));
        blobs.dedup();
        let present = parallel::map(&blobs, 2 * CONNECTIONS, |(digest, _)| self.has_blob(digest))?;
        let missing: Vec<_> =
            blobs.iter().zip(present).filter(|(_, present)| !present).map(|(blob, _)| *blob).collect();
        let title = format!("push {} of {} blobs to {}", missing.len(), blobs.len(), self.reference.name());
        events::task(&title, Some(missing.iter().map(|(_, size)| size).sum()), |task| {
            parallel::map(&missing, CONNECTIONS, |(digest, size)| self.upload(store, digest, *size, task)).map(drop)
        })
    }

    pub fn put_manifest(&self, image: &Image, tag: &str) -> Result<()> {
        let response = self.send(Method::PUT, &self.base.join(&format!("manifests/{tag}"))?, |request| {
            Ok(request.header(header::CONTENT_TYPE, image.media_type()).body(image.manifest.clone()))
        })?;
        self.expect(response, &format!("set the tag {tag} in")).map(drop)
    }

    fn has_blob(&self, digest: &Digest) -> Result<bool> {
        Ok(self.send(Method::HEAD, &self.base.join(&format!("blobs/{digest}"))?, Ok)?.status().is_success())
    }

    fn start_upload(&self) -> Result<Url> {
        let url = self.base.join("blobs/uploads/")?;
        let response = self.send(Method::POST, &url, |request| Ok(request.header(header::CONTENT_LENGTH, 0)))?;
        let response = self.expect(response, "push to")?;
        let location =
            response.headers().get(header::LOCATION).context("the registry named no place for the upload")?;
        Ok(response.url().join(location.to_str()?)?)
    }

    /// A failed upload starts again in a new session, since the old one may hold a part of the blob.
    fn upload(&self, store: &Store, digest: &Digest, size: u64, task: &Task) -> Result<()> {
        let attempt = || {
            let mut url = self.start_upload()?;
            url.query_pairs_mut().append_pair("digest", &digest.to_string());
            let response = self.send(Method::PUT, &url, |request| {
                // The registry checks the digest, so the blob is not hashed again here.
                let file = fs_err::File::open(store.blob_path(digest))?;
                let body = Body::sized(Counted(std::io::BufReader::with_capacity(BUFFER, file), *task), size);
                let request = request.timeout(Duration::from_secs(600 + size / SLOWEST));
                Ok(request.header(header::CONTENT_TYPE, "application/octet-stream").body(body))
            })?;
            self.expect(response, "push a blob to").map(drop)
        };
        if let Err(error) = attempt() {
            anyhow::ensure!(
                store.has_sound_blob(digest),
                "the cached blob {digest} was damaged and is now removed; run again"
            );
            attempt().map_err(|_| error)?;
        }
        self.net.uploaded.fetch_add(size, Ordering::Relaxed);
        Ok(())
    }
}

struct Counted<R>(R, Task);

impl<R: Read> Read for Counted<R> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        self.0.read(buffer).inspect(|read| self.1.advance(*read as u64))
    }
}
