// tokio-postgres on one thread. Its callers share a few connections, on which it pipelines a prepared
// statement, and it resets nothing. ../../peers.cpp describes the lines it speaks.

use std::io::BufRead;
use std::rc::Rc;
use std::time::Instant;
use tokio::task::{spawn_local, LocalSet};
use tokio_postgres::{Client, Config, NoTls, Statement};

const TABLE_SIZE: u64 = 10_000;

async fn connect() -> Rc<(Client, Statement)> {
    let mut config: Config = std::env::var("BENCH_POSTGRES").unwrap().parse().unwrap();
    config.password(std::env::var("PGPASSWORD").unwrap());
    let (client, connection) = config.connect(NoTls).await.unwrap();
    spawn_local(connection);
    let find = client.prepare("SELECT name FROM users WHERE id = $1").await.unwrap();
    Rc::new((client, find))
}

/// Gives the number of right replies.
async fn caller(link: Rc<(Client, Statement)>, first: u64, iterations: u64) -> u64 {
    let mut right = 0;
    for i in first..first + iterations {
        let id = (i * 7919 % TABLE_SIZE + 1) as i32;
        let row = link.0.query_one(&link.1, &[&id]).await.unwrap();
        right += (row.get::<_, &str>(0) == format!("user {}", id)) as u64;
    }
    right
}

async fn round(links: &[Rc<(Client, Statement)>], callers: u64, iterations: u64) -> u64 {
    let spawn = |i| spawn_local(caller(links[i as usize % links.len()].clone(), i * iterations, iterations));
    let tasks: Vec<_> = (0..callers).map(spawn).collect();
    let mut right = 0;
    for task in tasks {
        right += task.await.unwrap();
    }
    right
}

fn main() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    LocalSet::new().block_on(&runtime, async {
        let mut links = Vec::new();
        while links.len() < 8 {
            links.push(connect().await);
        }
        println!("row-64 row-512");
        for request in std::io::stdin().lock().lines() {
            let numbers: Vec<u64> = request.unwrap().split(' ').map(|n| n.parse().unwrap()).collect();
            let (callers, iterations) = (numbers[0], numbers[5]);
            // The fastest of 1, 2, 4 and 8.
            let links = &links[..if callers <= 64 { 8 } else { 2 }];
            round(links, callers, iterations / 8 + 1).await;
            let start = Instant::now();
            let right = round(links, callers, iterations).await;
            println!("{} {}", start.elapsed().as_nanos(), right);
        }
    });
}
