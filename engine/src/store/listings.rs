//! Takes the objects that are no files out of a cloud's listings.
//!
//! Consoles and Hadoop mark a folder with an empty object such as `in/`, which `object_store` would list as the file
//! `in`. A key such as `in//a.csv` would fail its whole page. Both happen as the reply is parsed, so the reply is edited.

use async_trait::async_trait;
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpRequest, HttpResponse, HttpService, ReqwestConnector,
};

/// The start and end of an object in a listing, and the start of its key.
type Tags = [&'static str; 3];

/// The query parameter that asks for a listing: at S3 and GCS, and at Azure.
const LISTINGS: [(&str, Tags); 2] =
    [("list-type=2", ["<Contents>", "</Contents>", "<Key>"]), ("comp=list", ["<Blob>", "</Blob>", "<Name>"])];

#[derive(Debug)]
pub(super) struct FilesOnly;

impl HttpConnector for FilesOnly {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(Filter(ReqwestConnector::default().connect(options)?)))
    }
}

#[derive(Debug)]
struct Filter(HttpClient);

#[async_trait]
impl HttpService for Filter {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let query = request.uri().query().unwrap_or_default();
        let listing = LISTINGS.into_iter().find(|(asks, _)| query.split('&').any(|pair| pair == *asks));
        let response = self.0.execute(request).await?;
        let Some((_, tags)) = listing else { return Ok(response) };
        let (head, body) = response.into_parts();
        let body = body.bytes().await?;
        let edited = str::from_utf8(&body).ok().map(|xml| files_only(xml, tags));
        Ok(HttpResponse::from_parts(head, edited.map_or_else(|| body.into(), Into::into)))
    }
}

fn files_only(xml: &str, [start, end, key]: Tags) -> String {
    let has_empty_name = |object: &str| {
        let key = object.split_once(key).and_then(|(_, rest)| rest.split('<').next());
        key.is_some_and(|key| key.split('/').any(str::is_empty))
    };
    let edit = |part| match str::split_once(part, start) {
        Some((before, object)) if has_empty_name(object) => before,
        _ => part,
    };
    xml.split_inclusive(end).map(edit).collect()
}
