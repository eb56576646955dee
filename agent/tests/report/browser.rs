//! Headless Chromium, driven over a pipe by its debugging protocol. It opens only files.

use std::{
    fs,
    io::{self, BufRead, BufReader, Write},
    os::unix::fs::MetadataExt,
    process::{Child, ChildStdout, Command, Stdio},
};

use serde_json::{Value, json};
use tempfile::TempDir;

const FLAGS: &str = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync \
    --disable-background-networking --disable-component-update --remote-debugging-pipe";
/// The protocol is on descriptors 3 and 4. Only a browser that hangs meets the timeout.
const LAUNCH: &str = r#"exec timeout 600 chromium "$@" 3<&0 4>&1 </dev/null >&2"#;

pub struct Browser {
    child: Child,
    replies: BufReader<ChildStdout>,
    folder: TempDir,
    tab: Option<Value>,
    calls: u64,
    /// Since the page was opened.
    events: Vec<Value>,
}

impl Browser {
    /// Nothing if there is no `chromium` in `PATH`.
    pub fn start() -> Option<Self> {
        recording::installed("chromium")?;
        let folder = TempDir::new().unwrap();
        let is_root = folder.path().metadata().unwrap().uid() == 0;
        let mut child = Command::new("sh")
            .args(["-c", LAUNCH, "sh"])
            .args(FLAGS.split_whitespace())
            // It refuses to start as root with its sandbox.
            .args(is_root.then_some("--no-sandbox"))
            .arg(format!("--user-data-dir={}/profile", folder.path().display()))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let replies = BufReader::new(child.stdout.take().unwrap());
        let mut browser = Self { child, replies, folder, tab: None, calls: 0, events: Vec::new() };
        let tab = browser.call("Target.createTarget", &json!({ "url": "about:blank" }));
        let tab = json!({ "targetId": tab["targetId"], "flatten": true });
        browser.tab = Some(browser.call("Target.attachToTarget", &tab)["sessionId"].take());
        for domain in ["Page", "Network", "Runtime", "Log"] {
            browser.call(&format!("{domain}.enable"), &json!({}));
        }
        Some(browser)
    }

    /// Puts a file beside the page.
    pub fn write(&self, name: &str, content: &str) -> String {
        let path = self.folder.path().join(name);
        fs::write(&path, content).unwrap();
        format!("file://{}", path.display())
    }

    pub fn open(&mut self, page: &str) {
        let url = self.write(&format!("page-{}.html", self.calls), page);
        self.events.clear();
        self.call("Page.navigate", &json!({ "url": url }));
        while self.events("Page.loadEventFired").is_empty() {
            let event = self.receive();
            self.events.push(event);
        }
    }

    /// Awaits a promise.
    #[track_caller]
    pub fn evaluate(&mut self, expression: &str) -> Value {
        let request =
            json!({ "expression": expression, "returnByValue": true, "awaitPromise": true });
        let mut reply = self.call("Runtime.evaluate", &request);
        assert_eq!(reply["exceptionDetails"], Value::Null, "{expression}");
        reply["result"]["value"].take()
    }

    /// Of each element that the selector finds.
    #[track_caller]
    pub fn texts(&mut self, selector: &str) -> Vec<String> {
        let all = format!("[...document.querySelectorAll({})]", json!(selector));
        serde_json::from_value(self.evaluate(&format!("{all}.map(it => it.textContent)"))).unwrap()
    }

    /// The cells under these comma-separated headings, joined by blanks for each row.
    #[track_caller]
    pub fn rows(&mut self, table: &str, headings: &str) -> Vec<String> {
        let all = self.texts(&format!("[aria-label='{table}'] thead th"));
        let place = |heading| all.iter().position(|it| it == heading);
        let places = headings.split(',').map(place).collect::<Option<Vec<_>>>();
        let places = places.unwrap_or_else(|| panic!("no {headings} in {all:?}"));
        let cells = self.texts(&format!("[aria-label='{table}'] tbody tr > *"));
        let row = |row: &[String]| places.iter().map(|&it| &*row[it]).collect::<Vec<_>>().join(" ");
        cells.chunks(all.len()).map(row).collect()
    }

    pub fn press(&mut self, key: &str, code: u8) {
        let text = if key == "Enter" { "\r" } else { "" };
        for kind in ["keyDown", "keyUp"] {
            let event =
                json!({ "type": kind, "key": key, "windowsVirtualKeyCode": code, "text": text });
            self.call("Input.dispatchKeyEvent", &event);
        }
    }

    pub fn events(&self, method: &str) -> Vec<&Value> {
        self.events.iter().filter(|it| it["method"] == method).map(|it| &it["params"]).collect()
    }

    #[track_caller]
    pub fn call(&mut self, method: &str, parameters: &Value) -> Value {
        self.send(method, parameters).unwrap();
        loop {
            let mut message = self.receive();
            if message["id"] == self.calls {
                assert_eq!(message["error"], Value::Null, "{method}");
                return message["result"].take();
            }
            self.events.push(message);
        }
    }

    fn send(&mut self, method: &str, parameters: &Value) -> io::Result<()> {
        self.calls += 1;
        let mut message = json!({ "id": self.calls, "method": method, "params": parameters });
        if let Some(tab) = &self.tab {
            message["sessionId"] = tab.clone();
        }
        self.child.stdin.as_mut().unwrap().write_all(format!("{message}\0").as_bytes())
    }

    fn receive(&mut self) -> Value {
        let mut message = Vec::new();
        self.replies.read_until(0, &mut message).unwrap();
        assert_eq!(message.pop(), Some(0), "Chromium has ended");
        serde_json::from_slice(&message).unwrap()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        self.tab = None;
        let _ = self.send("Browser.close", &json!({}));
        let _ = self.child.wait();
    }
}
