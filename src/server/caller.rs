//! Who is calling, and what each route asks of a caller.

use std::sync::Arc;

use axum::http::StatusCode;

use super::refusal::Refusal;
use crate::config::{Permission, Token};
use crate::support::names::excerpt;

/// The holder of a token. Every request that the guard admits has one as an extension, so a
/// handler takes `Extension(caller): Extension<Caller>`.
///
/// The route's permission has been checked by then. The handler must keep to [`Caller::keys`].
#[derive(Clone, Debug)]
pub struct Caller(Arc<Rights>);

#[derive(Debug)]
struct Rights {
    name: Option<String>,
    may: Vec<Permission>,
    keys: Option<Vec<String>>,
}

/// The permission that a path needs, if any token will not do. A route that is not listed here
/// needs the strongest.
pub fn permission_for(path: &str) -> Option<Permission> {
    match path {
        "/" | "/openapi.json" => None,
        "/v1/status" | "/metrics" => Some(Permission::Read),
        _ if path.starts_with("/v1/publish/") => Some(Permission::Publish),
        _ => Some(Permission::Operate),
    }
}

impl Caller {
    /// Any caller of a service that has no token.
    pub fn anyone() -> Caller {
        Caller(Arc::new(Rights {
            name: None,
            may: Permission::ALL.to_vec(),
            keys: None,
        }))
    }

    pub fn holding(token: &Token) -> Caller {
        Caller(Arc::new(Rights {
            name: token.name.clone(),
            may: token.may.clone(),
            keys: token.keys.clone(),
        }))
    }

    /// Its name in `server.tokens`.
    pub fn name(&self) -> Option<&str> {
        self.0.name.as_deref()
    }

    pub fn may(&self) -> &[Permission] {
        &self.0.may
    }

    /// The only schema keys whose records and status it may see or change, if it is limited.
    pub fn keys(&self) -> Option<&[String]> {
        self.0.keys.as_deref()
    }

    /// Whether `key` is among its [`keys`](Caller::keys).
    pub fn sees(&self, key: &str) -> bool {
        match self.keys() {
            Some(keys) => keys.iter().any(|own| own == key),
            None => true,
        }
    }

    pub fn check_path(&self, path: &str) -> Result<(), Refusal> {
        match permission_for(path) {
            Some(needed) if !self.may().contains(&needed) => {
                Err(self.refusal(format!("lacks `{}` in its `may`", needed.name())))
            }
            _ => Ok(()),
        }
    }

    /// The refusal is the same whether or not the key exists.
    pub fn check_publishes_to(&self, key: &str) -> Result<(), Refusal> {
        if self.sees(key) {
            return Ok(());
        }
        Err(self.refusal(format!("lacks {:?} in its `keys`", excerpt(key))))
    }

    fn refusal(&self, lack: String) -> Refusal {
        let name = self.name().unwrap_or_default();
        let reason = format!("the token {name:?} {lack} (server.tokens)");
        Refusal::new(StatusCode::FORBIDDEN, reason)
    }
}
