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
    /// The variables, then the condarc files, then rattler's default.
    pub(crate) fn of_user() -> Result<Self> {
        let setting = match from_variables(env::text) {
            Some(setting) => Some(setting),
            None => from_files(&Condarc::read_all()?, env::text),
        };
        let setting = setting.unwrap_or_else(|| {
            let alias = ChannelConfig::default_with_root_dir("/".into()).channel_alias;
            MirrorSetting { origin: "the defaults".to_owned(), url: under(alias.as_str()) }
        });
        setting.parse().map(Self)
    }

    pub(crate) fn url_with_login(&self) -> &Url {
        &self.0
    }

    /// Any other channel that a lock names is looked for beside conda-forge.
    pub(crate) fn channel(&self, name: &str) -> Channel {
        let mut url = credentials::without_login(&self.0);
        if name != CHANNEL
            && let Ok(mut path) = url.path_segments_mut()
        {
            path.pop().extend(name.split('/'));
        }
        // rattler would take the name from the path, which may hold a token.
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

    let of_conda = strongest(&|file| first(&file.channels, is_our_channel))
        .filter(|listed| is_url(&listed.url))
        .or_else(|| strongest(&|file| first(our_entry(&file.custom_multichannels)?, is_url)))
        .or_else(|| strongest(&|file| Some(under(&text(our_entry(&file.custom_channels)?)?))))
        .or_else(|| strongest(&|file| Some(under(&text(&file.channel_alias)?))));
    let of_mamba = strongest(&|file| first(our_entry(&file.mirrored_channels)?, |_| true));
    // Miniforge ships public `mirrored_channels`, which must not override a user's own file.
    let chosen = of_mamba.into_iter().chain(of_conda).min_by_key(|url| url.file)?;
    Some(MirrorSetting { origin: files[chosen.file].path.display().to_string(), url: chosen.url })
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
    let last = entry.trim_end_matches('/').rsplit('/').next();
    entry == CHANNEL || (is_url(entry) && last == Some(CHANNEL))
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
}
