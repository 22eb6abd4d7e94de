use dwell_format::features::bit;
use dwell_testkit::{Run, Scratch, corpus_files, has_tool, manual_pages};
use serde_json::{Value, json};

use crate::fixture::{BLOCKED, CLOCK, Fixture, MS, SERVER, server};

/// The rows that DuckDB gives.
pub fn query(scratch: &Scratch, sql: &str) -> Value {
    let text = scratch.tool("duckdb", "-json -c").arg(sql).succeeds().stdout;
    serde_json::from_str(&text).expect(&text)
}

#[test]
fn a_row_holds_the_whole_sample() {
    if !has_tool("duckdb") {
        return;
    }
    let scratch = server();
    scratch.dwell("data convert --to-parquet out.parquet").succeeds();
    let rows = query(
        &scratch,
        "SELECT * REPLACE (epoch_ms(time) AS time) FROM 'out.parquet' WHERE period IN (1234, 4e8)",
    );
    let expected = json!([
        {"host": "alpha", "time": 1_577_836_801_250u64, "clock_ns": 1250 * MS, "event": "page-faults",
         "period": 1234, "state": null, "pid": 100, "tid": 100, "comm": "server", "cpu": 1,
         "cgroup": null, "stack": ["parse", "main"]},
        {"host": "alpha", "time": 1_577_836_802_000u64, "clock_ns": 2000 * MS, "event": "offcpu-time",
         "period": 400 * MS, "state": "uninterruptible", "pid": 100, "tid": 101, "comm": "worker",
         "cpu": 0, "cgroup": null, "stack": ["lock", "main"]},
    ]);
    assert_eq!(rows, expected);
}

#[test]
fn the_manuals_query_finds_the_top_waits_of_a_fleet() {
    if !has_tool("duckdb") {
        return;
    }
    let mut beta = Fixture::server("beta");
    beta.wait(BLOCKED, 9000 * MS, SERVER, &["main", "flush"], 3000 * MS);
    beta.recording.features.remove(bit::CLOCK_DATA);
    let scratch = server();
    beta.recording.write(&scratch.join("beta.data"));
    std::fs::create_dir(scratch.join("fleet")).unwrap();
    scratch.dwell("data convert --to-parquet fleet/alpha.parquet").succeeds();
    scratch.dwell("data convert --to-parquet fleet/beta.parquet -i beta.data").succeeds();

    let pages = manual_pages();
    let page = pages.iter().find(|page| page.path.ends_with("exports.md")).unwrap();
    let view = "CREATE VIEW samples AS FROM 'fleet/*.parquet';";
    let expected = json!([
        {"comm": "server", "seconds": 4.0, "hosts": 2, "stack": ["read", "serve", "main"]},
        {"comm": "server", "seconds": 3.0, "hosts": 1, "stack": ["flush", "main"]},
        {"comm": "worker", "seconds": 0.8, "hosts": 2, "stack": ["lock", "main"]},
    ]);
    assert_eq!(query(&scratch, &format!("{view} {}", page.blocks("sql")[0])), expected);
    let dated = query(
        &scratch,
        &format!("{view} SELECT DISTINCT host FROM samples WHERE time IS NOT NULL"),
    );
    assert_eq!(dated, json!([{"host": "alpha"}]));
}

#[test]
fn no_row_is_lost_between_row_groups() {
    if !has_tool("duckdb") {
        return;
    }
    const ROWS: u64 = 140_000;
    let mut fixture = Fixture::new("alpha");
    for row in 1..=ROWS {
        let depth = 1 + row as usize % 2;
        fixture.sample(CLOCK, MS + row, SERVER, &["main", "odd"][..depth], row);
    }
    let scratch = fixture.recording.save();
    scratch.dwell("data convert --to-parquet out.parquet").succeeds();
    let sql = "SELECT count(DISTINCT period) AS rows FROM 'out.parquet'
               WHERE clock_ns = 1000000 + period AND stack[1] = if(period % 2 = 1, 'odd', 'main')";
    assert_eq!(query(&scratch, sql), json!([{"rows": ROWS}]));
}

#[test]
fn every_recording_of_the_corpus_keeps_its_samples() {
    let files = corpus_files();
    if files.is_empty() || !has_tool("duckdb") {
        return;
    }
    let scratch = Scratch::new();
    let mut selects = Vec::new();
    for (index, file) in files.iter().enumerate() {
        let flags = format!("data convert -f --no-inline --to-parquet {index}.parquet -i");
        scratch.dwell(&flags).arg(&file.path).succeeds();
        selects.push(format!(
            "SELECT {index} AS file, count(*) AS samples, coalesce(sum(period), 0)::UBIGINT::TEXT AS period
             FROM '{index}.parquet'"
        ));
    }
    let rows = query(&scratch, &(selects.join(" UNION ALL ") + " ORDER BY file"));
    for (index, file) in files.iter().enumerate() {
        assert_eq!(rows[index]["samples"], file.samples, "{}", file.name);
        if let Some(period) = file.period_sum {
            assert_eq!(rows[index]["period"], period.to_string(), "{}", file.name);
        }
    }
}
