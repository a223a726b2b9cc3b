//! Notices a mirror that refuses a part of the sharded index.
//!
//! rattler turns to the whole index only if the list of shards is answered with 404 or 501. But S3
//! answers 403 for a file that it lacks, and a mirror may have the list without the shards.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use http::{Extensions, StatusCode};
use reqwest::{Request, Response};
use reqwest_middleware::{Middleware, Next};

#[derive(Clone, Default)]
pub(crate) struct ShardRefusals(Arc<AtomicBool>);

impl ShardRefusals {
    pub(crate) fn has_any(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

#[async_trait::async_trait]
impl Middleware for ShardRefusals {
    async fn handle(
        &self,
        request: Request,
        extensions: &mut Extensions,
        next: Next<'_>,
    ) -> reqwest_middleware::Result<Response> {
        let path = request.url().path().to_owned();
        let response = next.run(request, extensions).await?;
        let is_refused = match response.status() {
            StatusCode::FORBIDDEN => true,
            StatusCode::NOT_FOUND => !path.ends_with("/repodata_shards.msgpack.zst"),
            _ => false,
        };
        if is_refused && path.ends_with(".msgpack.zst") {
            self.0.store(true, Ordering::Relaxed);
        }
        Ok(response)
    }
}
