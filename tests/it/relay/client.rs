//! An application's connection, which can keep a transaction open.

use mysql_async::prelude::Queryable;

use crate::support::block_on;
use crate::support::database::{Database, Kind};

pub enum Client {
    Postgres(tokio_postgres::Client),
    Mariadb(mysql_async::Conn),
}

type Failure = Box<dyn std::error::Error>;

impl Client {
    pub fn of(database: &Database) -> Client {
        Client::try_of(database).unwrap()
    }

    pub fn try_of(database: &Database) -> Result<Client, Failure> {
        let url = database.url();
        block_on(async {
            if database.kind == Kind::Mariadb {
                let url = format!("{url}?prefer_socket=false");
                return Ok(Client::Mariadb(mysql_async::Conn::from_url(url).await?));
            }
            let (client, socket) = tokio_postgres::connect(&url, tokio_postgres::NoTls).await?;
            tokio::spawn(socket);
            Ok(Client::Postgres(client))
        })
    }

    #[track_caller]
    pub fn run(&mut self, sql: &str) {
        self.try_run(sql).unwrap();
    }

    pub fn try_run(&mut self, sql: &str) -> Result<(), Failure> {
        block_on(async {
            match self {
                Client::Postgres(client) => client.batch_execute(sql).await?,
                Client::Mariadb(connection) => connection.query_drop(sql).await?,
            }
            Ok(())
        })
    }

    pub fn count(&mut self, table: &str) -> usize {
        let sql = format!("SELECT COUNT(*) FROM {table}");
        let count: i64 = block_on(async {
            match self {
                Client::Postgres(client) => client.query_one(&sql, &[]).await.unwrap().get(0),
                Client::Mariadb(connection) => connection.query_first(sql).await.unwrap().unwrap(),
            }
        });
        count as usize
    }
}
