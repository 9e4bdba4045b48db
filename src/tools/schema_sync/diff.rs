//! Compares two versions of a subject, or the directory with the registry.

use super::{SchemaTools, SubjectVersion};
use crate::avro::Difference;
use crate::config::Version;
use crate::error::{ErrorKind, Result};
use crate::registry::{Lookup, Registered};

impl SchemaTools {
    /// Compares two versions of a subject. Each comes from the registry, or else from the
    /// directory.
    pub async fn compare(&self, subject: &str, old: Version, new: Version) -> Result<Difference> {
        let old = self.fetch_or_read(subject, old).await?;
        let new = self.fetch_or_read(subject, new).await?;
        let title = format!(
            "{subject}: version {} to version {}",
            old.version(),
            new.version()
        );
        Ok(Difference::between(title, &old.schema, &new.schema))
    }

    /// Compares each version in the directory with the registry's, for some subjects, or for all if
    /// `subjects` is empty. A version that the registry lacks is compared with its latest.
    pub async fn drift(&self, subjects: &[String]) -> Result<Vec<Difference>> {
        self.client()?;
        let mut differences = Vec::new();
        for file in self.files(subjects)? {
            differences.push(self.drift_of_file(&file).await?);
        }
        Ok(differences)
    }

    async fn drift_of_file(&self, file: &SubjectVersion) -> Result<Difference> {
        let subject = &file.subject;
        let local = self.read(&file.lookup()).await?;
        if let Some(remote) = self.fetch_if_any(&file.lookup()).await? {
            return Ok(drift_between(subject, &remote, &local));
        }
        let mut note = "the whole version, which the registry lacks".to_owned();
        let latest = Lookup::Version(subject.clone(), Version::Latest);
        let mut difference = match self.fetch_if_any(&latest).await? {
            Some(latest) => {
                note += &format!(", compared here with its version {}", latest.version());
                drift_between(subject, &latest, &local)
            }
            None => drift_between(subject, &local, &local),
        };
        difference.added.insert(0, note);
        Ok(difference)
    }

    /// How the directory differs from the registry in one version, if both have it.
    pub(crate) async fn drift_of(
        &self,
        subject: &str,
        version: Version,
    ) -> Result<Option<Difference>> {
        let lookup = Lookup::Version(subject.to_owned(), version);
        let remote = match self.fetch(&lookup).await {
            Ok(remote) => remote,
            Err(cause) if cause.kind() == ErrorKind::Schema => return Ok(None),
            Err(cause) => return Err(cause),
        };
        match self
            .read(&Lookup::numbered(subject, remote.version()))
            .await
        {
            Ok(local) => Ok(Some(drift_between(subject, &remote, &local))),
            Err(_) => Ok(None),
        }
    }
}

fn drift_between(subject: &str, remote: &Registered, local: &Registered) -> Difference {
    let title = format!(
        "{subject} version {}: registry to directory",
        local.version()
    );
    let mut difference = Difference::between(title, &remote.schema, &local.schema);
    if local.version() == remote.version()
        && let Some(recorded_id) = local.bundle.entry.id
        && recorded_id != remote.id()
    {
        let change = format!("the id: {} to {recorded_id}", remote.id());
        difference.changed.push(change);
    }
    difference
}
