//! Who is calling, and what each route asks of a caller.

use std::sync::Arc;

use axum::http::StatusCode;

use super::refusal::Refusal;
use crate::config::{Permission, Token};
use crate::pipeline::Resolver;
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
    /// The token's own `keys`.
    listed_keys: Option<Vec<String>>,
    /// Those, and the keys that their routes lead to.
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
            listed_keys: None,
            keys: None,
        }))
    }

    pub fn holding(token: &Token, resolver: &Resolver) -> Caller {
        Caller(Arc::new(Rights {
            name: token.name.clone(),
            may: token.may.clone(),
            listed_keys: token.keys.clone(),
            keys: token
                .keys
                .as_ref()
                .map(|listed| with_routed(listed, resolver)),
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

    /// A key that only its route leads to is refused, as is one that does not exist.
    pub fn check_publishes_to(&self, key: &str) -> Result<(), Refusal> {
        match &self.0.listed_keys {
            Some(listed) if !listed.iter().any(|own| own == key) => {
                Err(self.refusal(format!("lacks {:?} in its `keys`", excerpt(key))))
            }
            _ => Ok(()),
        }
    }

    fn refusal(&self, lack: String) -> Refusal {
        let name = self.name().unwrap_or_default();
        let reason = format!("the token {name:?} {lack} (server.tokens)");
        Refusal::new(StatusCode::FORBIDDEN, reason)
    }
}

/// The keys, and those that their routes lead to. A route that is wrong leads nowhere.
fn with_routed(listed: &[String], resolver: &Resolver) -> Vec<String> {
    let mut keys = listed.to_vec();
    for key in listed {
        if let Ok(Some(route)) = resolver.route(key, None)
            && let Ok(reached) = resolver.reach(route)
        {
            keys.extend(reached.builders.keys().map(|key| (*key).to_owned()));
        }
    }
    keys.sort_unstable();
    keys.dedup();
    keys
}
