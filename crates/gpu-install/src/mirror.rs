//! Chooses where conda-forge is, from our variable and from conda's and mamba's settings.

use gpu_core::{Error, Result, vars};
use gpu_host::env;
use rattler_conda_types::{Channel, ChannelConfig};
use reqwest::Url;

use crate::{
    condarc::{self, ByChannel, ChannelList, Condarc},
    credentials,
};

pub(crate) const CHANNEL: &str = "conda-forge";

/// The URL of conda-forge, with no slash at its end.
pub(crate) struct Mirror(Url);

impl Mirror {
    /// The variables, then the condarc files, then rattler's default. `files` has the strongest first.
    pub(crate) fn choose(
        files: &[Condarc],
        variable: impl Fn(&str) -> Option<String>,
    ) -> Result<Self> {
        if let Some(setting) = from_variables(&variable) {
            return setting.parse().map(Self);
        }
        let setting = from_files(files, &variable).unwrap_or_else(|| MirrorSetting {
            origin: "the defaults".to_owned(),
            url: under(public_alias().as_str()),
        });
        match list_of_other_servers(files, &variable).filter(|_| is_public(&setting.url)) {
            None => setting.parse().map(Self),
            Some(list) => Err(Error::input(format!("cannot tell where {CHANNEL} is"))
                .note(format!("{list} has a URL, but none that ends in /{CHANNEL}"))
                .hint(format!(
                    "if that URL serves it, add `custom_multichannels: {{{CHANNEL}: [URL]}}` to \
                     ~/.condarc; to use the public server, add `{CHANNEL}` to that list; \
                     or name a mirror in {}",
                    vars::MIRROR
                ))),
        }
    }

    pub(crate) fn url_with_login(&self) -> &Url {
        &self.0
    }

    /// Any other channel that a lock names is looked for beside conda-forge.
    pub(crate) fn channel(&self, name: &str) -> Channel {
        let mut url = credentials::without_token(&credentials::without_login(&self.0));
        if name != CHANNEL
            && let Ok(mut path) = url.path_segments_mut()
        {
            path.pop().extend(name.split('/'));
        }
        // rattler would take the name from the path.
        Channel { name: Some(name.to_owned()), ..Channel::from_url(url) }
    }
}

struct MirrorSetting {
    /// The variable or the file.
    origin: String,
    /// Of the channel itself. No message may show it.
    url: String,
}

impl MirrorSetting {
    fn parse(&self) -> Result<Url> {
        let error = Error::input(format!("the mirror in {} is not a URL", self.origin));
        let url = Url::parse(self.url.trim_end_matches('/')).ok();
        let Some(url) = url.filter(|url| ["http", "https", "file"].contains(&url.scheme())) else {
            return Err(error.hint("give an address that starts with https://, http:// or file://"));
        };
        // A password with a `/`, `?` or `#` in it is read as a path, a query or a fragment.
        let has_stray_login = url.has_host() && url.path().contains('@');
        if has_stray_login || url.query().is_some() || url.fragment().is_some() {
            return Err(error.hint("percent-encode each `/`, `?`, `#` and `@` that is data"));
        }
        Ok(url)
    }
}

pub(crate) fn is_named_by_variable() -> bool {
    from_variables(env::text).is_some()
}

fn from_variables(variable: impl Fn(&str) -> Option<String>) -> Option<MirrorSetting> {
    for name in [vars::MIRROR, "CONDA_CHANNEL_ALIAS", "MAMBA_CHANNEL_ALIAS"] {
        if let Some(alias) = variable(name) {
            return Some(MirrorSetting { origin: name.to_owned(), url: under(&alias) });
        }
    }
    let channels = variable("CONDA_CHANNELS")?;
    let entry = channels.split(',').map(str::trim).find(|entry| is_our_channel(entry))?;
    is_url(entry).then(|| MirrorSetting { origin: "CONDA_CHANNELS".into(), url: entry.into() })
}

/// As in conda, each key comes from the strongest file that sets it, and the more exact key wins.
/// `files` has the strongest first.
fn from_files(
    files: &[Condarc],
    variable: impl Fn(&str) -> Option<String>,
) -> Option<MirrorSetting> {
    struct UrlInFile {
        file: usize,
        url: String,
    }
    let strongest = |read: &dyn Fn(&Condarc) -> Option<String>| {
        (0..files.len()).find_map(|file| Some(UrlInFile { file, url: read(&files[file])? }))
    };
    let text = |value: &Option<String>| {
        let text = condarc::expand(value.as_ref()?.trim(), &variable);
        (!text.is_empty()).then_some(text)
    };
    let first = |list: &Option<ChannelList>, is_wanted: fn(&str) -> bool| {
        list.iter().flatten().filter_map(text).find(|entry| is_wanted(entry))
    };

    let from_conda = strongest(&|file| first(&file.channels, is_our_channel))
        .filter(|listed| is_url(&listed.url))
        .or_else(|| strongest(&|file| first(our_entry(&file.custom_multichannels)?, is_url)))
        .or_else(|| strongest(&|file| Some(under(&text(our_entry(&file.custom_channels)?)?))))
        .or_else(|| strongest(&|file| Some(under(&text(&file.channel_alias)?))))
        .or_else(|| strongest(&|file| first(&file.default_channels, is_our_url)));
    let from_mamba = strongest(&|file| first(our_entry(&file.mirrored_channels)?, |_| true));
    // Miniforge ships public `mirrored_channels`, which must not override anybody's mirror.
    let chosen = from_mamba.into_iter().chain(from_conda);
    let chosen = chosen.min_by_key(|found| (is_public(&found.url), found.file))?;
    Some(MirrorSetting { origin: files[chosen.file].path.display().to_string(), url: chosen.url })
}

/// Names the list by which the user chose other servers than the public ones. The strongest list
/// that has such a server or conda-forge decides.
fn list_of_other_servers(
    files: &[Condarc],
    variable: impl Fn(&str) -> Option<String>,
) -> Option<String> {
    let in_file = |key: &str, file: &Condarc, list: &Option<ChannelList>| {
        let entries = list.iter().flatten().flatten();
        let entries = entries.map(|entry| condarc::expand(entry.trim(), &variable));
        (format!("`{key}` in {}", file.path.display()), Vec::from_iter(entries))
    };
    let in_variable = variable("CONDA_CHANNELS").map(|list| {
        ("CONDA_CHANNELS".to_owned(), list.split(',').map(|entry| entry.trim().into()).collect())
    });
    let (origin, entries) = in_variable
        .into_iter()
        .chain(files.iter().map(|file| in_file("channels", file, &file.channels)))
        .chain(files.iter().map(|file| in_file("default_channels", file, &file.default_channels)))
        .find(|(_, entries)| {
            entries
                .iter()
                .any(|entry| is_our_channel(entry) || (is_url(entry) && !is_public(entry)))
        })?;
    (!entries.iter().any(|entry| is_our_channel(entry))).then_some(origin)
}

fn public_alias() -> Url {
    ChannelConfig::default_with_root_dir("/".into()).channel_alias
}

/// Miniconda comes with a list of URLs, under the same name as conda-forge's server but in `.com`.
fn is_public(url: &str) -> bool {
    let name = |url: &Url| {
        let (rest, top_level) = url.domain()?.rsplit_once('.')?;
        let name = rest.rsplit('.').next().filter(|_| ["org", "com"].contains(&top_level));
        name.map(str::to_owned)
    };
    Url::parse(url).is_ok_and(|url| name(&url) == name(&public_alias()))
}

fn our_entry<T>(map: &ByChannel<T>) -> Option<&Option<T>> {
    map.as_ref()?.get(CHANNEL)
}

fn under(alias: &str) -> String {
    format!("{}/{CHANNEL}", alias.trim_end_matches('/'))
}

fn is_url(entry: &str) -> bool {
    entry.contains("://")
}

fn is_our_channel(entry: &str) -> bool {
    entry == CHANNEL || is_our_url(entry)
}

fn is_our_url(entry: &str) -> bool {
    is_url(entry) && entry.trim_end_matches('/').rsplit('/').next() == Some(CHANNEL)
}

#[cfg(test)]
mod tests {
    use super::*;

    const ALIAS: &str = "channel_alias: http://alias/\n";
    const CUSTOM: &str = "custom_channels: {other: http://no, conda-forge: http://custom}\n";
    const MULTI: &str = "custom_multichannels: {conda-forge: [http://multi/cf, http://no]}\n";
    const LISTED: &str = "channels: [defaults, http://no/other, http://listed/conda-forge/]\n";
    const MIRRORED: &str = "mirrored_channels: {conda-forge: [http://mamba/cf, http://no]}\n";

    fn chosen(texts: &[&str]) -> String {
        let parse = |text: &&str| Condarc::parse("rc".as_ref(), text.as_bytes()).unwrap();
        let files: Vec<_> = texts.iter().map(parse).collect();
        from_files(&files, |_| None).map(|setting| setting.url).unwrap_or_default()
    }

    #[test]
    fn the_more_exact_key_wins_whatever_its_file() {
        assert_eq!(chosen(&["channel_alias: ''", "channels: [conda-forge]"]), "");
        assert_eq!(chosen(&[ALIAS, "channel_alias: http://no"]), "http://alias/conda-forge");
        assert_eq!(chosen(&[ALIAS, CUSTOM]), "http://custom/conda-forge");
        assert_eq!(chosen(&[ALIAS, CUSTOM, MULTI]), "http://multi/cf");
        assert_eq!(chosen(&[ALIAS, CUSTOM, MULTI, LISTED]), "http://listed/conda-forge/");
    }

    #[test]
    fn a_listed_url_does_not_count_behind_the_plain_name() {
        assert_eq!(chosen(&["channels: [conda-forge]", LISTED, ALIAS]), "http://alias/conda-forge");
    }

    #[test]
    fn mirrored_channels_yield_only_to_a_stronger_file() {
        assert_eq!(chosen(&[&[ALIAS, MIRRORED].concat(), CUSTOM]), "http://mamba/cf");
        assert_eq!(chosen(&[ALIAS, MIRRORED]), "http://alias/conda-forge");
    }

    #[test]
    fn our_variable_comes_before_those_of_conda() {
        let names = [vars::MIRROR, "CONDA_CHANNEL_ALIAS", "MAMBA_CHANNEL_ALIAS", "CONDA_CHANNELS"];
        for (index, expected) in names.iter().enumerate() {
            let variable =
                |name: &str| names[index..].contains(&name).then(|| "a, b://c/conda-forge".into());
            assert_eq!(from_variables(variable).unwrap().origin, *expected);
        }
    }

    #[test]
    fn a_bad_url_is_refused_without_being_shown() {
        for url in ["me:secret@a.test", "http://me:1/secret@a.test", "http://me:#secret@a.test"] {
            let setting = MirrorSetting { origin: "rc".into(), url: under(url) };
            let message = setting.parse().unwrap_err().to_string();
            assert!(message.contains("in rc") && !message.contains("secret"), "{message}");
        }
    }

    #[test]
    fn the_public_server_never_stands_in_for_one_that_the_user_listed() {
        let choose = |listed: Option<&str>, texts: &[&str]| {
            let parse = |text: &&str| Condarc::parse("rc".as_ref(), text.as_bytes()).unwrap();
            let variable = |name: &str| listed.filter(|_| name == "CONDA_CHANNELS").map(Into::into);
            Mirror::choose(&Vec::from_iter(texts.iter().map(parse)), variable).map(|url| url.0)
        };
        let public = under(public_alias().as_str());
        let own = "channels: [defaults, 'http://me:secret@own.test/forge']";
        let miniforge =
            format!("channels: [{CHANNEL}]\nmirrored_channels: {{{CHANNEL}: [{public}]}}");
        let miniconda =
            format!("channels: ['{}']", public.replace(".org/conda-forge", ".com/main"));
        let lookalike = public.replace(".org/conda-forge", ".internal/forge");

        for (listed, texts) in [
            (Some(lookalike.as_str()), &[][..]),
            (Some("defaults, http://me:secret@own.test/forge"), &[][..]),
            (Some("file:///forge"), &[miniforge.as_str()]),
            (None, &[own]),
            (None, &[own, &miniforge]),
            (None, &[&miniconda, own]),
            (None, &["channels: [defaults]\ndefault_channels: [http://own.test/main]"]),
        ] {
            let message = choose(listed, texts).unwrap_err().to_string();
            assert!(
                message.contains("none that ends in") && !message.contains("secret"),
                "{message}"
            );
        }
        for texts in [
            &[][..],
            &[miniconda.as_str()],
            &[&miniforge],
            &["channels: [http://own.test/extras, conda-forge]"],
            &["channels: [conda-forge]", own],
        ] {
            assert_eq!(choose(None, texts).unwrap().as_str(), public, "{texts:?}");
        }
        assert_eq!(
            choose(None, &[&miniforge, ALIAS]).unwrap().as_str(),
            "http://alias/conda-forge"
        );
        assert_eq!(choose(None, &[own, MULTI]).unwrap().as_str(), "http://multi/cf");
    }
}
