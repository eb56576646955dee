//! Saved runs as people keep them, and their comparison in each format.

use super::{compare::CompareFormat, saved};
use crate::model::compare::Comparison;

const HEADER: &str = "timestamp,time,target,cpu,event,scope,count,unit,per_call,raw_count,running_pct,observed_pct,error,status,probe_cost,probe_noise,low,high,by,key,detail,cpus,margin,model\r\n";

fn run(target: &str, cycles: f64, model: &str) -> String {
    let rows = [
        ("calls", "1000".to_owned(), String::new(), "", "", ""),
        ("cycles", (1000.0 * cycles).to_string(), cycles.to_string(), "", "", "10.5"),
        ("instructions", "2000500".to_owned(), "2000.5".to_owned(), "", "", "0"),
        ("cache-misses", "7500".to_owned(), "7.5".to_owned(), "", "", "0.75"),
        ("metric-ipc", (2000.5 / cycles).to_string(), String::new(), "", "", "0.01"),
        ("cycles", "9000".to_owned(), (cycles * 0.75).to_string(), "arg0", "'=a|`b\x1b", "1.25"),
    ];
    let row = |(event, count, per_call, by, key, margin)| {
        format!(
            "2027-01-01T00:00:00Z,,{target},,{event},total,{count},,{per_call},,,,,ok,,,,,{by},{key},,,{margin},{model}\r\n"
        )
    };
    HEADER.to_owned() + &rows.map(row).concat()
}

fn compare(old: &str, new: &str) -> anyhow::Result<Comparison> {
    Ok(Comparison::of(
        &saved::parse("old.csv".to_owned(), old.as_bytes())?,
        &saved::parse("new.csv".to_owned(), new.as_bytes())?,
    ))
}

#[test]
fn each_format_has_the_verdicts_and_keeps_names_inert() {
    let mut comparison =
        compare(&run("lb (prog 7)", 1000.5, "N1"), &run("lb (prog 9)", 1100.5, "V2")).unwrap();
    comparison.judge(&["2%".parse().unwrap()]).unwrap();
    let [text, markdown, csv, json, page] =
        CompareFormat::ALL.map(|it| comparison.render(it).unwrap());
    assert!(page.contains("failed: cycles of lb (prog 9)") && !page.contains('\x1b'));
    insta::assert_snapshot!(
        [text, markdown, csv, json.lines().nth(1).unwrap().to_owned()].join("\n")
    );
}

#[test]
fn a_file_that_has_been_through_a_spreadsheet_gives_the_same_or_the_cause() {
    let (old, new) = (run("f (app)", 1000.5, "N1"), run("f (app)", 1100.5, "N1"));
    let rows = |text: &str| {
        let csv = compare(&old, text)
            .map_err(|error| format!("{error:#}"))?
            .render(CompareFormat::Csv)
            .unwrap();
        Ok::<_, String>(csv.lines().map(str::to_owned).collect::<std::collections::BTreeSet<_>>())
    };
    let quoted: String =
        new.lines().map(|line| ["\"", &line.replace(',', "\",\""), "\"\n"].concat()).collect();
    let sorted = HEADER.to_owned()
        + &new.lines().skip(1).collect::<Vec<_>>().into_iter().rev().collect::<Vec<_>>().join("\n");
    for same in [
        format!("\u{feff}{new}\r\n{}\r\n", ",".repeat(23)),
        format!("sep=;\r\n{}", new.replace(',', ";").replace('.', ",")),
        new.replace(',', "\t").replace("'=", "="),
        new.replace("2027-01-01T00:00:00Z", "1/1/27 0:00")
            .replace("2000500", "2.00E+06")
            .replace("\r\n", "\r"),
        quoted,
        sorted,
    ] {
        assert_eq!(rows(&same), rows(&new), "{same}");
    }
    for (spoilt, cause) in [
        (new.replace("1100.5,", "\"1,100.5\","), "separators"),
        (new.replace("7.5,", "07-May,"), "a date"),
        (new.replace("2000.5,", "2.00E+03,"), "rounded"),
        (new.replace("2000.5,", "2000500001,"), "decimal point"),
        (new[..new.len() - 20].to_owned(), "cut short"),
        ("1000,,cycles,5,100.00,,\n".to_owned(), "-x"),
        ("t\0i\0m\0e\0".to_owned(), "UTF-8"),
        (String::new(), "first line"),
    ] {
        assert!(
            rows(&spoilt).is_err_and(|error| error.contains(cause)),
            "{spoilt}: {:?}",
            rows(&spoilt)
        );
    }
}

#[test]
fn a_file_of_the_first_release_gets_its_margins_from_its_intervals_or_its_runs() {
    let released = |times: &[&str], cycles: u64| {
        let rows = times.iter().zip([0, 2, 1, 0, 2, 1]).enumerate().map(|(run, (time, more))| {
            format!("T{run},{time},f (app),,calls,total,10,,,10,,,,ok,,,,,,,\r\nT{run},{time},f (app),,cycles,total,{},,{},,,,,ok,,,,,,,\r\n", 10 * (cycles + more), cycles + more)
        });
        HEADER.replace(",cpus,margin,model", "") + &rows.collect::<String>()
    };
    for (times, verdict) in [
        (&["1", "2", "3", "4", "5", "6"][..], "better"),
        (&["", "", ""], "better"),
        (&[""], "unknown"),
    ] {
        let comparison = compare(&released(times, 1000), &released(times, 900)).unwrap();
        assert_eq!(comparison.pairs[1].change.verdict.to_string(), verdict, "{times:?}");
    }
}
