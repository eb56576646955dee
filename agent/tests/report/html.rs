//! The page of a recording, as a browser shows it.

use std::fs;

use recording::{
    AuxFlags, Event, Feature, Layout, Level, Operation, Record, Recording, Sample, SampleType,
    Sideband,
};
use serde_json::json;

use crate::{
    browser::Browser,
    run::{Via, run},
    scene::{APP, CODE, Scene, deliveries, function, ms, shop},
};

const LEVELS: &str = "l1,l2,llc,peer,dram,remote";

fn page(scene: &Scene, flags: &str) -> String {
    scene.run(&format!("--format html {flags}")).text().to_owned()
}

/// The rows that have any loads.
fn busy(rows: Vec<String>) -> Vec<String> {
    let has_loads = |row: &String| !row.ends_with("– – – – – –");
    rows.into_iter().filter(has_loads).collect()
}

/// The loads that missed L1 took 12 cycles in `search`, 540 in `compact` and 600 in `copy_page`.
#[test]
fn the_figures_are_the_planted_ones() {
    let Some(mut browser) = Browser::start() else { return };
    browser.open(&page(&shop(), "--sort sym -I 40"));
    assert_eq!(
        browser.rows("Functions", "Function,Stall,Loads,l1,dram,Mean cycles,Samples"),
        [
            "copy_page 51.6% 1 – – 600 1",
            "compact 45.1% 3 – 33.3% 180 3",
            "search 3.4% 3 66.7% – 20 5",
            "main 0.0% 1 100.0% – 4 3",
        ]
    );
    assert_eq!(browser.texts(".figure"), ["62.5%", "150.5", "copy_page"]);
    assert_eq!(
        browser.rows("Timeline", &format!("From,{LEVELS}")),
        ["0 2 1 – – – –", "40 ms 1 – – – 1 –", "80 ms – – 1 1 – 1"]
    );
    assert_eq!(
        browser.rows("Latencies", &format!("From cycles,To cycles,{LEVELS}")),
        [
            "4 4 1 – – – – –",
            "6 6 1 – – – – –",
            "12 13 – 1 – – – –",
            "40 47 1 – – – – –",
            "80 95 – – 1 – – –",
            "128 159 – – – 1 – –",
            "256 319 – – – – 1 –",
            "512 639 – – – – – 1",
        ]
    );
    let widths = "[...document.querySelector('tbody tr:nth-child(3) .stack').children]
        .map(part => part.getBoundingClientRect().width)";
    let [l1, l2]: [f64; 2] = serde_json::from_value(browser.evaluate(widths)).unwrap();
    assert!((l1 / l2 - 2.0).abs() < 0.05, "{l1} and {l2}");

    for filter in ["-S compact", "--comm store -C 1", "--time 100.065,100.095"] {
        browser.open(&page(&shop(), filter));
        assert_eq!(browser.rows("Functions", "Function,Loads"), ["compact store · store 3"]);
        assert_eq!(browser.rows("Latencies", "From cycles"), ["80", "128", "256"], "{filter}");
        let timeline = browser.rows("Timeline", "llc,peer,dram");
        let timeline: Vec<_> = timeline.into_iter().filter(|row| row != "– – –").collect();
        assert_eq!(timeline, ["– – 1", "1 – –", "– 1 –"], "{filter}");
    }

    browser.open(&page(&shop(), "-I 10 --time 0%-20%,80%-100%"));
    assert_eq!(browser.rows("Timeline", "From,l1")[5], "50 ms unknown");

    browser.open(&page(&shop(), "--sort sym -e tlb-miss --limit 2"));
    assert_eq!(browser.rows("Functions", "Function,tlb-miss"), ["search 50.0%", "compact 50.0%"]);
    assert_eq!(browser.texts("[aria-label=Functions] + p"), ["Left out: 2 rows of lower rank."]);
    assert_eq!(busy(browser.rows("Timeline", LEVELS)).len(), 8);
}

#[test]
fn the_keyboard_works_the_page_and_a_phone_holds_it() {
    let Some(mut browser) = Browser::start() else { return };
    browser.open(&page(&shop(), "--sort sym"));
    let tab_to = |browser: &mut Browser, label: &str| {
        let focused = "document.activeElement.closest('th, label')?.textContent";
        let mut reaches = || {
            browser.press("Tab", 9);
            browser.evaluate(focused) == label
        };
        assert!((0..30).any(|_| reaches()), "Tab does not reach {label}");
    };
    tab_to(&mut browser, "L1 misses");
    let drawn = "[...document.querySelectorAll('.timeline .plot i')]
        .filter(layer => layer.checkVisibility()).map(layer => layer.className).join()";
    assert_eq!(browser.evaluate(drawn), "l2,llc,peer,dram,remote");
    browser.press("ArrowRight", 39);
    assert_eq!(browser.evaluate(drawn), LEVELS);

    for (heading, first, second) in [
        ("Function", "compact copy_page main search", "search main copy_page compact"),
        // As text, 600 would come before 4, and that before 20.
        ("Mean cycles", "copy_page compact search main", "main search compact copy_page"),
    ] {
        tab_to(&mut browser, heading);
        for order in [first, second] {
            browser.press("Enter", 13);
            assert_eq!(browser.rows("Functions", "Function").join(" "), order);
            assert_eq!(browser.texts("[aria-label=Functions] [aria-sort]"), [heading]);
        }
    }

    // A cell without a value is unknown.
    browser.evaluate(
        "delete document.querySelector('[aria-label=Functions] [data-value=\"20\"]').dataset.value",
    );
    for order in ["copy_page compact main search", "main compact copy_page search"] {
        browser.press("Enter", 13);
        assert_eq!(browser.rows("Functions", "Function").join(" "), order);
    }

    let phone = json!({ "width": 320, "height": 640, "deviceScaleFactor": 1, "mobile": false });
    browser.call("Emulation.setDeviceMetricsOverride", &phone);
    let overflow = "document.documentElement.scrollWidth - document.documentElement.clientWidth";
    assert_eq!(browser.evaluate(overflow), 0);
}

#[test]
fn names_stay_text_and_nothing_is_fetched() {
    let Some(mut browser) = Browser::start() else { return };
    let names = [
        "<img src=dot.svg onerror=document.title=1>",
        "</script></style></title><script>document.title=1</script>",
        "\"'><link rel=stylesheet href=dot.svg>&amp;<!--",
    ];
    let mut scene = Scene::new();
    scene.running(APP, "<s>app", &names);
    scene.recording.describe(Feature::Hostname, "<s>host\u{202e}\x1b");
    scene.loads_of(APP, 0, &[0, 1, 2].map(|nth| (nth, function(CODE, nth))));
    let file = "<s>&lt;.data";
    fs::write(scene.folder.path().join(file), scene.recording.encode(Layout::FILE).bytes).unwrap();
    let dot = browser.write("dot.svg", "<svg xmlns='http://www.w3.org/2000/svg'/>");
    browser.open(scene.folder.run_with(["-i", file, "--symfs=.", "--format=html"], b"").text());

    let (mut shown, mut planted) = (browser.texts("[aria-label=Functions] code"), names);
    shown.sort();
    planted.sort_unstable();
    assert_eq!(shown, planted);
    assert_eq!(browser.texts("[aria-label=Functions] small"), ["<s>app · <s>app"; 3]);
    assert_eq!(browser.texts("title, h1"), [&format!("{file} · spe-agent report"), file]);
    assert!(browser.texts(".facts dd").contains(&r"<s>host\u{202e}\u{1b}".to_owned()));
    assert_eq!((browser.texts("img, link, s").len(), browser.texts("script").len()), (0, 1));
    assert_eq!(browser.events("Network.requestWillBeSent").len(), 1, "only the page itself");
    for complaint in ["Log.entryAdded", "Runtime.exceptionThrown"] {
        assert_eq!(json!(browser.events(complaint)), json!([]));
    }

    // The policy would stop markup that did get in. Without it, the same markup works.
    let intrude = format!(
        "new Promise(done => {{
            const script = Object.assign(document.createElement('script'), {{ text: 'ran = true' }});
            document.body.append(script);
            const end = event => done([event.type, 'ran' in window]);
            Object.assign(new Image(), {{ onload: end, onerror: end, src: '{dot}' }});
        }})"
    );
    assert_eq!(browser.evaluate(&intrude), json!(["error", false]));
    browser.open("<body>");
    assert_eq!(browser.evaluate(&intrude), json!(["load", true]));
}

#[test]
fn losses_are_shown_and_a_part_without_data_says_why() {
    let mut scene = shop();
    assert!(page(&scene, "").contains("<p class=\"\" id=\"losses\">"));
    scene.tell(APP, 200, &Sideband::Lost(7));
    let flags = AuxFlags::TRUNCATED | AuxFlags::COLLISION;
    scene.tell(APP, 201, &Sideband::Aux { stream: 0..64, flags });
    let lossy = page(&scene, "");
    for words in [
        "<p class=\"warning\" id=\"losses\">",
        "7 dropped records, 0 dropped samples, 1 truncation, 1 collision",
        "samples collided",
        "No source line is known",
    ] {
        assert!(lossy.contains(words), "{words}");
    }
    assert!(page(&scene, "-S absent").contains("The filters leave no"));

    // Without a model, its event bits prove only that it missed L1.
    let load = Record::new(CODE, Operation::load(Level::Dram)).encode();
    let raw = run(&load, Via::Stdin, "--raw --format html");
    for words in ["No load has a time", "a raw buffer tells of no other losses", "beyond-l1 100.0%"]
    {
        assert!(raw.text().contains(words), "{words}");
    }

    let cycles = Event::hardware("cycles", 0, SampleType::PER_CPU | SampleType::PERIOD);
    let mut scene = Scene::of(Recording::new(1, vec![cycles]));
    scene.running(APP, "app", &["main"]);
    let (stamp, pc) = (APP.at(ms(1)), function(CODE, 0));
    scene.recording.sample(&Sample { stamp, pc, period: 9, ..Sample::default() });
    let sampled = page(&scene, "");
    assert!(sampled.contains("has no loads") && sampled.contains("<code>main</code>"));
    assert!(!sampled.contains("Stall") && !sampled.contains("Missed L1"));
}

#[test]
fn a_pipe_gives_the_same_figures_as_a_file() {
    let figures = |page: &str| {
        let (start, end) = (page.find("<article>").unwrap(), page.find("</article>").unwrap());
        page[start..end].to_owned()
    };
    let scene = shop();
    let expected = figures(&page(&scene, ""));
    for delivery in deliveries() {
        assert_eq!(
            figures(scene.run_as(delivery, "--format html").text()),
            expected,
            "{delivery:?}"
        );
    }
}

#[test]
fn a_file_takes_the_page_but_the_input_is_spared() {
    let scene = shop();
    assert_eq!(scene.run("-o shop.html").text(), "");
    let written = || fs::read_to_string(scene.folder.path().join("shop.html")).unwrap();
    assert_eq!(written(), page(&scene, ""));
    assert!(scene.run("-o shop.html -e absent").error().contains("no event"));
    assert_eq!(written(), page(&scene, ""));
    assert!(scene.run("--format html -o input").error().contains("is the input"));
}

#[test]
fn a_large_recording_makes_a_small_page() {
    let names: Vec<_> = (0..3000).map(|nth| format!("f{nth}_{}", "long".repeat(500))).collect();
    let mut scene = Scene::new();
    scene.running(APP, "app", &names.iter().map(String::as_str).collect::<Vec<_>>());
    let loads: Vec<_> = (0..3000).map(|nth| (1000 * nth, function(CODE, nth))).collect();
    scene.loads_of(APP, 0, &loads);
    let large = page(&scene, "-I 1");
    assert!(large.contains("Left out: 2,900 rows") && large.len() < 200_000, "{}", large.len());
    assert!(page(&scene, "--limit 0").contains("Left out: 1,000 rows"));
}
