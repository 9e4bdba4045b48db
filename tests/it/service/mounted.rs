//! The service's router, mounted in an application's own axum server.

use std::net::TcpListener;
use std::time::Duration;

use avropub::server::{Options, Server};
use avropub::{ErrorKind, Outcome, Publisher};
use axum::Router;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::middleware::{Next, from_fn};
use axum::response::IntoResponse;
use axum::routing::get;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::task::JoinHandle;

use super::client::Call;
use super::page::{browse_with_tokens, configure_tokens};
use super::{PUBLISH, TOKEN, arrived, with_broker_down};
use crate::support::{KEY, Project, aliquot, aliquots, block_on, wait_until};

/// An application's HTTP server, on loopback.
struct App {
    port: u16,
    accepting: JoinHandle<()>,
}

impl App {
    fn serve(router: Router) -> App {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        block_on(async {
            App {
                port: listener.local_addr().unwrap().port(),
                accepting: tokio::spawn(accept(listener, router)),
            }
        })
    }

    fn get(&self, path: &str) -> Call {
        Call::new(self.port, "GET", path)
    }

    fn publish(&self, prefix: &str, body: impl std::fmt::Display) -> Call {
        Call::post(self.port, &format!("{prefix}{PUBLISH}"), body)
    }
}

impl Drop for App {
    fn drop(&mut self) {
        self.accepting.abort();
    }
}

async fn accept(listener: TcpListener, router: Router) {
    let listener = tokio::net::TcpListener::from_std(listener).unwrap();
    loop {
        let (stream, _peer) = listener.accept().await.unwrap();
        let service = TowerToHyperService::new(router.clone());
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    }
}

fn open(project: &Project) -> Publisher {
    // The local bus always confirms, but on a busy machine not always within a second.
    if project.config().uses_local_bus() {
        project.configure("server.hold_after", "2m");
    }
    block_on(Publisher::open(project.config())).unwrap()
}

fn start(publisher: &Publisher, options: Options) -> Server {
    block_on(async { Server::start(publisher, options).unwrap() })
}

fn tokenless() -> Options {
    Options::default().allow_no_token()
}

fn signed(call: Call, token: &str) -> Call {
    call.with("Authorization", format!("Bearer {token}"))
}

#[test]
fn two_servers_in_one_application_keep_their_own_tokens_publishers_and_metrics() {
    const OTHER_TOKEN: &str = "another-token-for-the-tests";
    let lab = Project::shipped();
    lab.configure("server.token", TOKEN);
    let shop = Project::shipped();
    shop.configure("server.token", OTHER_TOKEN);
    let with_metrics = Options::default().metrics(|| "the_applications 1\n".to_owned());
    let lab_server = start(&open(&lab), with_metrics);
    let shop_server = start(&open(&shop), Options::default());
    let app = App::serve(
        Router::new()
            .route("/", get(async || "home"))
            .nest("/lab", lab_server.router())
            .nest("/sites/{key}/shop", shop_server.router()),
    );

    signed(app.publish("/lab", aliquots(0..2)), TOKEN).gives(200);
    let to_shop = app.publish("/sites/north/shop", aliquots(0..3));
    signed(to_shop.clone(), TOKEN).gives(401);
    signed(to_shop, OTHER_TOKEN).gives(200);
    assert_eq!(arrived(&lab).len(), 2);
    assert_eq!(arrived(&shop).len(), 3);

    let metrics = signed(app.get("/lab/metrics"), TOKEN).gives(200);
    assert_eq!(metrics.body, "the_applications 1\n");
    signed(app.get("/sites/north/shop/metrics"), OTHER_TOKEN).gives(404);
    let document = signed(app.get("/lab/openapi.json"), TOKEN)
        .gives(200)
        .json();
    assert_eq!(document["servers"][0]["url"], ".");

    assert_eq!(app.get("/").gives(200).body, "home");
    assert_eq!(app.get("/nowhere").gives(404).body, "");
}

#[test]
fn it_does_not_start_without_a_token_unless_the_application_allows_that() {
    let project = Project::shipped();
    let publisher = open(&project);
    let refused = block_on(async { Server::start(&publisher, Options::default()) }).unwrap_err();
    assert_eq!(refused.kind(), ErrorKind::Config);
    assert!(refused.to_string().contains("set server.token"));
}

#[test]
fn a_configured_token_guards_everything_under_the_prefix_but_the_health_checks() {
    let project = Project::shipped();
    project.configure("server.token", TOKEN);
    let server = start(&open(&project), tokenless());
    assert!(!format!("{server:?}").contains(TOKEN));
    let app = App::serve(Router::new().nest("/p", server.router()));

    app.publish("/p", aliquot(0)).gives(401);
    for path in [
        "/v1/status",
        "/v1/dead-letters",
        "/openapi.json",
        "/nowhere",
    ] {
        app.get(&format!("/p{path}")).gives(401).says("token");
    }
    assert!(app.get("/p").gives(401).body.contains("<html"));
    app.get("/p/healthz").gives(200);
    wait_until("it is ready", || {
        app.get("/p/readyz").send().unwrap().status == 200
    });
}

#[test]
fn the_site_checks_and_the_body_limits_apply_under_the_prefix() {
    let project = Project::shipped();
    project.configure("server", "{max_body_mib: 1, hosts: [lims.example]}");
    let server = start(&open(&project), tokenless());
    let app = App::serve(Router::new().nest("/p", server.router()));

    let call = app.publish("/p", aliquot(0));
    call.clone().with("Host", "site.example").gives(403);
    call.clone()
        .with("Origin", "http://site.example")
        .gives(403);
    call.clone().with("Sec-Fetch-Site", "cross-site").gives(403);
    call.clone().with("Content-Type", "text/plain").gives(415);
    let too_large = app.publish("/p", "").with("Content-Length", 2_000_000);
    too_large.gives(413).says("server.max_body_mib");
    assert_eq!(arrived(&project).len(), 0);
    call.with("Host", "lims.example").gives(200);

    // This is how a request of HTTP/2 reaches the router: with its host in the URI alone.
    let status_of = |host: &str| {
        app.get(&format!("http://{host}/p/v1/status"))
            .without("Host")
    };
    let own_page = status_of("lims.example").with("Origin", "https://lims.example");
    own_page.gives(200);
    status_of("site.example").gives(403);
}

#[test]
fn the_routers_of_one_server_share_its_idempotency_keys() {
    let project = Project::shipped();
    let server = start(&open(&project), tokenless());
    let app = App::serve(
        Router::new()
            .nest("/a", server.router())
            .nest_service("/b", server.router::<()>()),
    );
    std::thread::scope(|scope| {
        for prefix in ["/a", "/b", "/a", "/b"] {
            let call = app.publish(prefix, aliquots(0..5));
            scope.spawn(|| call.with("Idempotency-Key", "one").gives(200));
        }
    });
    assert_eq!(arrived(&project).len(), 5);
    assert!(app.get("/b/").gives(200).body.contains("<html"));
}

#[test]
fn a_call_that_the_application_gives_up_on_is_finished_and_a_stop_waits_for_it() {
    let project = Project::shipped();
    project.configure("producer", "{max_in_flight: 10, rate: 300}");
    let publisher = open(&project);
    let server = start(&publisher, tokenless());
    let give_up_at_first_confirm = from_fn(move |request: Request, next: Next| {
        let publisher = publisher.clone();
        async move {
            let first_confirm = async {
                while publisher.status().confirmed == 0 {
                    tokio::time::sleep(Duration::from_millis(1)).await;
                }
            };
            tokio::select! {
                biased;
                () = first_confirm => StatusCode::GATEWAY_TIMEOUT.into_response(),
                response = next.run(request) => response,
            }
        }
    });
    let app = App::serve(server.router().layer(give_up_at_first_confirm));

    app.publish("", aliquots(0..600)).gives(504);
    assert_eq!(block_on(server.stop()).confirmed, 600);
    assert_eq!(arrived(&project).len(), 600);
}

#[test]
fn the_routes_end_with_the_server_and_the_publisher_stays_open() {
    let project = Project::shipped();
    let publisher = open(&project);
    let stop: fn(Server) = |server| assert_eq!(block_on(server.stop()).confirmed, 1);
    for end in [stop, drop] {
        let server = start(&publisher, tokenless());
        let app = App::serve(Router::new().nest("/p", server.router()));
        app.publish("/p", aliquot(0)).gives(200);
        end(server);
        app.publish("/p", aliquot(1)).gives(503).says("stopped");
        app.get("/p/readyz").gives(503);
        app.get("/p/healthz").gives(200);
    }
    let outcome = block_on(publisher.publish(KEY, &aliquot(2))).unwrap();
    assert!(matches!(outcome, Outcome::Confirmed { .. }));
    assert_eq!(arrived(&project).len(), 3);
}

#[test]
fn it_is_not_ready_once_the_application_has_closed_the_publisher() {
    let project = Project::shipped();
    let publisher = open(&project);
    let server = start(&publisher, tokenless());
    let app = App::serve(server.router());
    let readiness = || app.get("/readyz").send().unwrap().status;
    wait_until("it is ready", || readiness() == 200);
    block_on(publisher.close()).unwrap();
    app.publish("", aliquot(0)).gives(503);
    wait_until("it is not ready", || readiness() == 503);
}

#[test]
fn no_task_outlives_the_server() {
    // A publisher that is not enabled has no tasks of its own.
    let project = Project::shipped();
    project.configure("enabled", "false");
    let publisher = open(&project);
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let _inside = runtime.enter();
    let tasks = || runtime.metrics().num_alive_tasks();

    let server = Server::start(&publisher, tokenless()).unwrap();
    let _router: Router = server.router();
    assert!(tasks() > 0);
    drop(server);
    wait_until("its tasks have ended", || tasks() == 0);
}

#[test]
#[ignore = "needs Chromium"]
fn the_page_works_under_a_prefix_and_with_a_token_that_may_only_read() {
    let (project, _proxy) = with_broker_down();
    configure_tokens(&project);
    let server = start(&open(&project), Options::default());
    let app = App::serve(Router::new().nest("/tools/avropub", server.router()));
    browse_with_tokens(&format!("http://127.0.0.1:{}/tools/avropub", app.port));
}
