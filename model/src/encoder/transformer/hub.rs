//! Finds a pretrained encoder's files: in a folder, in the Hugging Face cache, or on the hub.
//!
//! `hf-hub` reads the cache but does not download: it needs headers that mirrors leave out.

use std::error::Error;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use hf_hub::{Cache, Repo};
use ureq::config::RedirectAuthHeaders;
use ureq::http::{Method, Request, Response};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body, Proxy};

use crate::ModelError;

const KEY: &str = "model.encoder.pretrained";
const REDIRECTS: u32 = 5;
/// The waits before the second and the third attempt.
const PAUSES: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(2)];
const PATIENCE: Duration = Duration::from_secs(300);

type Outcome<T> = Result<T, Box<dyn Error>>;

struct Hub {
    endpoint: String,
    token: Option<String>,
    proxy: Option<Proxy>,
    cache: Cache,
}

pub(super) fn locate(name: &str, file: &str) -> Result<PathBuf, ModelError> {
    if Path::new(name).is_dir() {
        return Ok(Path::new(name).join(file));
    }
    let is_name = |part: &str| part.starts_with(char::is_alphanumeric) && !part.contains(' ');
    if name.split('/').count() > 2 || !name.split('/').all(is_name) {
        let problem = format!("{name:?} is neither a folder nor the name of a model");
        return Err(ModelError::in_setting(KEY, problem));
    }
    let hub = Hub::from_env();
    hub.get(name, file).map_err(|error| {
        let remedy = match error.downcast_ref() {
            Some(ureq::Error::StatusCode(401 | 403)) => {
                "check the name, and HF_TOKEN if it is private"
            }
            _ => "check the name, or run with --dry-run where there is a network",
        };
        // An endpoint may hold a password.
        let host = hub.endpoint.rsplit('@').next().unwrap_or_default();
        let problem = format!("cannot get {file} of {name:?} from {host}: {error}; {remedy}");
        ModelError::in_setting(KEY, problem)
    })
}

impl Hub {
    fn from_env() -> Self {
        let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        let home = Cache::from_env();
        Self {
            endpoint: variable("HF_ENDPOINT").unwrap_or("https://huggingface.co".into()),
            token: variable("HF_TOKEN").or_else(|| home.token()),
            proxy: Proxy::try_from_env(),
            cache: variable("HF_HUB_CACHE").map_or(home, |dir| Cache::new(dir.into())),
        }
    }

    fn get(&self, name: &str, file: &str) -> Outcome<PathBuf> {
        let cached = || self.cache.model(name.to_owned()).get(file);
        if let Some(path) = cached() {
            return Ok(path);
        }
        // Of the ranks that share a cache, one downloads and the others wait for it.
        fs::create_dir_all(self.cache.path())?;
        let turn = File::create(self.cache.path().join("espalier.lock"))?;
        turn.lock()?;
        cached().map_or_else(|| with_retries(|| self.download(name, file)), Ok)
    }

    fn download(&self, name: &str, file: &str) -> Outcome<PathBuf> {
        let address = format!("/{name}/resolve/main/{file}");
        let (repo, commit) = (Repo::model(name.to_owned()), self.commit_of(&address)?);
        let folder = self.cache.path().join(repo.folder_name()).join("snapshots").join(&commit);
        let (path, aside) = (folder.join(file), folder.join(format!("{file}.partial")));
        fs::create_dir_all(&folder)?;
        save(self.ask(Method::GET, &address, REDIRECTS)?, file, File::create(&aside)?)?;
        fs::rename(aside, &path)?;
        self.cache.repo(repo).create_ref(&commit)?;
        Ok(path)
    }

    /// The hub names it in its own answer, and not in that of the store to which it may redirect.
    fn commit_of(&self, address: &str) -> Outcome<String> {
        let mut address = address.to_owned();
        for _ in 0..REDIRECTS {
            let answer = self.ask(Method::HEAD, &address, 0)?;
            let header = |name| answer.headers().get(name)?.to_str().ok();
            let is_hash = |text: &&str| text.chars().all(|digit| digit.is_ascii_hexdigit());
            match (header("x-repo-commit").filter(is_hash), header("location")) {
                (Some(commit), _) => return Ok(commit.to_owned()),
                (None, Some(renamed)) if renamed.starts_with('/') => address = renamed.to_owned(),
                _ => break,
            }
        }
        Err("the hub's answer names no commit".into())
    }

    fn ask(&self, method: Method, address: &str, redirects: u32) -> Outcome<Response<Body>> {
        let config = Agent::config_builder()
            .tls_config(TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build())
            .proxy(self.proxy.clone())
            .timeout_connect(Some(PATIENCE / 10))
            .timeout_per_read(Some(PATIENCE))
            .max_redirects(redirects)
            .redirect_auth_headers(RedirectAuthHeaders::SameHost);
        let url = format!("{}{address}", self.endpoint.trim_end_matches('/'));
        let mut request = Request::builder().method(method).uri(url);
        if let Some(token) = &self.token {
            request = request.header("authorization", format!("Bearer {}", token.trim()));
        }
        Ok(config.build().new_agent().run(request.body(())?)?)
    }
}

/// Tries again, unless the hub has refused the request or the disk is full.
fn with_retries<T>(attempt: impl Fn() -> Outcome<T>) -> Outcome<T> {
    let is_final = |error: &(dyn Error + 'static)| {
        matches!(error.downcast_ref(), Some(ureq::Error::StatusCode(400..=404)))
            || error.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::StorageFull)
    };
    for pause in PAUSES {
        match attempt() {
            Err(error) if !is_final(&*error) => eprintln!("  {error}; trying again"),
            outcome => return outcome,
        }
        std::thread::sleep(pause);
    }
    attempt()
}

/// Reports in plain lines, since under `mpirun` stderr is never a terminal.
fn save(answer: Response<Body>, name: &str, mut file: File) -> io::Result<()> {
    const LEAST_PART: u64 = 10_000_000;
    let size = answer.body().content_length().unwrap_or(0);
    let (mut body, part) = (answer.into_body().into_reader(), LEAST_PART.max(size / 10));
    eprintln!("Downloading {name}");
    let mut done = 0;
    while io::copy(&mut body.by_ref().take(part), &mut file)? == part {
        done += part;
        eprintln!("  {} of {} MB", done / 1_000_000, size / 1_000_000);
    }
    file.sync_all()
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpListener;

    use super::*;

    /// A hub that gives these answers in turn, and is then gone.
    fn hub_saying(answers: Vec<&'static str>, cache: &Path) -> Hub {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let endpoint = format!("http://{}", listener.local_addr().unwrap());
        std::thread::spawn(move || {
            for answer in answers {
                let (stream, _) = listener.accept().unwrap();
                BufReader::new(&stream).lines().find(|line| line.as_ref().unwrap().is_empty());
                write!(&stream, "HTTP/1.1 {}", answer.replace('\n', "\r\n")).unwrap();
            }
        });
        Hub { endpoint, token: None, proxy: None, cache: Cache::new(cache.to_owned()) }
    }

    #[test]
    fn a_file_is_cached_once_it_has_arrived_whole_and_only_a_refusal_is_final() {
        let renamed = "307 Moved\nlocation: /new/name\ncontent-length: 0\n\n";
        let stored = "302 Found\nx-repo-commit: abc123\nlocation: /store\ncontent-length: 0\n\n";
        let [cut, whole] = ["200 OK\ncontent-length: 2\n\n{", "200 OK\ncontent-length: 2\n\n{}"];
        let cache = tempfile::tempdir().unwrap();
        let [missing, busy] = ["404 No\ncontent-length: 0\n\n", "503 Busy\ncontent-length: 0\n\n"];
        let answers = vec![missing, stored, cut, busy, renamed, stored, stored, whole];
        let hub = hub_saying(answers, cache.path());
        assert!(hub.get("a/b", "config.json").unwrap_err().to_string().contains("404"));
        for _ in ["downloaded", "cached"] {
            let path = hub.get("a/b", "config.json").unwrap();
            assert!(path.ends_with("models--a--b/snapshots/abc123/config.json"), "{path:?}");
            assert_eq!(fs::read_to_string(path).unwrap(), "{}");
        }
    }
}
