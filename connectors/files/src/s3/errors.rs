//! Turns a server's refusal or silence into an error that the user can act on.

use base::{Error, ErrorKind, Result, error};
use object_store::Error as Failure;
use object_store::client::HttpError;

use super::Bucket;

/// Returns the text of one element in the server's answer. The rest of the answer may repeat the request, with its
/// token.
pub fn element<'a>(answer: &'a str, name: &str) -> Option<&'a str> {
    Some(answer.split_once(&format!("<{name}>"))?.1.split_once('<')?.0)
}

/// Whether a request failed because its object is not in the state that the request assumed.
pub fn is_conflict(failure: &Failure) -> bool {
    matches!(failure, Failure::Precondition { .. } | Failure::AlreadyExists { .. })
        || element(&failure.to_string(), "Code") == Some("NoSuchKey")
}

/// Whether an error of this type is among the failure's causes.
pub fn is_caused_by<E: std::error::Error + 'static>(failure: &Failure) -> bool {
    std::iter::successors(Some(failure as &dyn std::error::Error), |&cause| cause.source()).any(|cause| cause.is::<E>())
}

impl Bucket {
    fn unreachable(&self, reason: &str) -> Error {
        error!("cannot reach {}: {reason}", self.server()).hint("check `endpoint` or AWS_ENDPOINT_URL").outage()
    }

    pub fn explain(&self, failure: Failure) -> Error {
        let name = &self.name;
        let server = self.server();
        let answer = failure.to_string();
        let is_unanswered = is_caused_by::<HttpError>(&failure);
        let code = element(&answer, "Code");
        if answer.contains("redirect without LOCATION") || code == Some("AuthorizationHeaderMalformed") {
            return error!("the bucket `{name}` is in another region").hint("give `region`, or set AWS_REGION");
        }
        let error = match code {
            Some("NoSuchBucket") => {
                error!("there is no bucket `{name}` on {server}").hint("a save does not create one")
            }
            Some("InvalidAccessKeyId") => {
                error!("{server} does not know the access key").hint("check `accessKey` or AWS_ACCESS_KEY_ID")
            }
            Some("SignatureDoesNotMatch") => {
                error!("{server} says that the secret key is wrong").hint("check `secretKey` or AWS_SECRET_ACCESS_KEY")
            }
            Some("ExpiredToken" | "TokenRefreshRequired") => error!("{server} says that the session token has expired")
                .hint("get new keys, and renew `sessionToken`, AWS_SESSION_TOKEN or the profile"),
            Some("AccessDenied") => error!("{server} denies access to the bucket `{name}`").hint(
                "a load needs the rights to list and get, and a save also those to put, delete and abort uploads",
            ),
            Some(code) => error!("{server} answers {code}: {}", element(&answer, "Message").unwrap_or_default()),
            None if is_unanswered => self.unreachable(Error::from(failure).message()),
            None => Error::from(failure).within(server),
        };
        match code {
            Some(
                "AccessDenied"
                | "InvalidAccessKeyId"
                | "SignatureDoesNotMatch"
                | "ExpiredToken"
                | "TokenRefreshRequired",
            ) => error.with_kind(ErrorKind::Permission),
            Some("SlowDown" | "RequestTimeout" | "ServiceUnavailable" | "InternalError") => error.outage(),
            _ => error,
        }
    }

    /// Awaits a request, and explains its failure.
    pub async fn explained<T>(&self, request: impl Future<Output = Result<T, Failure>>) -> Result<T> {
        request.await.map_err(|failure| self.explain(failure))
    }

    /// Asks for an object that may not exist. Under some policies S3 says so by denying access; where access is
    /// really denied, the listing that follows tells why.
    pub async fn probe<T>(&self, request: impl Future<Output = Result<T, Failure>>) -> Result<Option<T>> {
        let found = async {
            match request.await {
                Err(Failure::NotFound { .. } | Failure::PermissionDenied { .. }) => Ok(None),
                outcome => outcome.map(Some),
            }
        };
        self.explained(found).await
    }
}
