//! Files that stay on the hub and are read by ranges, so that planning a GGUF model doesn't download it.

use std::io;
use std::sync::Arc;

use inlay::Source;

use super::client::Client;
use super::listing::Listing;
use super::{HubError, Result};

pub fn source(client: Client, commit: &str, listing: &Listing, files: &[String]) -> Result<Source> {
    let (source, client) = (Source::new(), Arc::new(client));
    for name in files {
        let (client, commit, path) = (client.clone(), commit.to_owned(), name.clone());
        let read = move |offset, buffer: &mut [u8]| {
            let mut backoff = client.backoff();
            while let Err(error) = client.read_at(&commit, &path, offset, buffer) {
                backoff.wait(error).map_err(io::Error::other)?;
            }
            Ok(buffer.len())
        };
        let added = source.add_reader(name, listing[name].size, read);
        added.map_err(|error| HubError::BadRepo { problem: error.to_string() })?;
    }
    Ok(source)
}
