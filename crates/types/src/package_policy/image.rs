//! Image names as a container runtime reads them, so that no other spelling gets past a pattern.

use crate::Image;

const DOCKER_HUB: &str = "docker.io";
const DOCKER_HUB_ALIASES: [&str; 3] = ["index.docker.io", "registry-1.docker.io", "registry.hub.docker.com"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ImageName {
    pub host: String,
    /// The host and the path.
    pub repository: String,
    /// The repository, with the tag and the digest that were written.
    pub reference: String,
}

impl ImageName {
    pub fn new(reference: &str) -> Self {
        let written = Image::split(reference).repository;
        let is_host = |first: &str| first.contains(['.', ':']) || first == "localhost" || first != first.to_lowercase();
        let (host, path) = written.split_once('/').filter(|(first, _)| is_host(first)).unwrap_or((DOCKER_HUB, written));
        let host = host.to_lowercase();
        let host = host.strip_suffix(":443").unwrap_or(&host);
        let host = if DOCKER_HUB_ALIASES.contains(&host) { DOCKER_HUB } else { host };
        let library = if host == DOCKER_HUB && !path.contains('/') { "library/" } else { "" };
        let repository = format!("{host}/{library}{path}");
        Self { host: host.to_owned(), reference: format!("{repository}{}", &reference[written.len()..]), repository }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_name_gives_the_runtimes() {
        for (written, reference) in [
            ("ubuntu", "docker.io/library/ubuntu"),
            ("ubuntu:24.04", "docker.io/library/ubuntu:24.04"),
            ("team/tool", "docker.io/team/tool"),
            ("docker.io/ubuntu", "docker.io/library/ubuntu"),
            ("Index.Docker.io:443/ubuntu", "docker.io/library/ubuntu"),
            ("registry-1.docker.io/team/tool", "docker.io/team/tool"),
            ("registry.hub.docker.com/team/tool@sha256:0", "docker.io/team/tool@sha256:0"),
            ("NVCR.io:443/a/b", "nvcr.io/a/b"),
            ("nvcr.io:5443/a", "nvcr.io:5443/a"),
            ("localhost/a", "localhost/a"),
            ("Mirror/a", "mirror/a"),
        ] {
            let name = ImageName::new(written);
            assert_eq!(name.reference, reference);
            assert_eq!(name.repository, Image::split(reference).repository);
            assert_eq!(name.host, reference.split('/').next().unwrap());
        }
    }
}
