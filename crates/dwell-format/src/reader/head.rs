//! What a recording says before its records, gathered from either kind of container.

use crate::attr::kind;
use crate::events::Events;
use crate::features::{Features, bit, event_names};
use crate::tracepoint::Formats;
use crate::{Error, Event, Result, limits, names, swap};

#[derive(Default)]
pub(super) struct Head {
    pub swapped: bool,
    pub events: Vec<Event>,
    pub features: Features,
    pub warnings: Vec<String>,
    /// Features that are malformed, or whose layout we would need in order to swap them.
    pub unread_features: Vec<u8>,
    names: Vec<String>,
    id_count: u64,
    feature_bytes: u64,
}

impl Head {
    pub fn new(swapped: bool) -> Self {
        Self { swapped, ..Self::default() }
    }

    /// Checks that one more event with so many ids is within the limits.
    pub fn admit_event(&mut self, ids: u64) -> Result<()> {
        self.id_count = self.id_count.saturating_add(ids);
        if self.events.len() as u64 >= limits::EVENTS {
            return Err(Error::Limit { what: "events", limit: limits::EVENTS });
        }
        if self.id_count > limits::EVENT_IDS {
            return Err(Error::Limit { what: "event ids", limit: limits::EVENT_IDS });
        }
        Ok(())
    }

    /// Checks that a feature of this size is within the limits.
    pub fn admit_feature(&mut self, size: u64) -> Result<()> {
        self.feature_bytes = self.feature_bytes.saturating_add(size);
        if self.feature_bytes > limits::FEATURE_BYTES {
            return Err(Error::Limit { what: "bytes of features", limit: limits::FEATURE_BYTES });
        }
        Ok(())
    }

    pub fn add_feature(&mut self, feature: u8, mut payload: Vec<u8>) {
        if feature == bit::EVENT_DESC {
            match event_names(&payload, self.swapped) {
                Ok(names) => self.names = names,
                Err(_) => self.unread_features.push(feature),
            }
        } else if !self.swapped || swap::feature(feature, &mut payload) == Ok(true) {
            self.features.set(feature, payload);
        } else {
            self.unread_features.push(feature);
        }
    }

    /// Names every event, and checks what can be checked only of the whole.
    pub fn take_events(&mut self, offset: u64) -> Result<(Events, Formats)> {
        if self
            .features
            .cpu_counts()
            .is_some_and(|(one, other)| u64::from(one.max(other)) > limits::CPUS)
        {
            return Err(Error::Limit { what: "CPUs", limit: limits::CPUS });
        }
        let formats = match self.features.get(bit::TRACING_DATA).map(Formats::parse) {
            Some(Ok(formats)) => formats,
            Some(Err(cause)) => {
                self.warnings.push(format!("the tracepoint formats are unreadable: {cause}"));
                Formats::default()
            }
            None => Formats::default(),
        };
        let mut described = std::mem::take(&mut self.names).into_iter();
        for event in &mut self.events {
            let described = described.next().filter(|name| !name.is_empty());
            let format =
                formats.get(event.attr.config).filter(|_| event.attr.kind == kind::TRACEPOINT);
            if event.name.is_empty() {
                event.name = described
                    .or_else(|| format.map(|format| format!("{}:{}", format.system, format.name)))
                    .unwrap_or_else(|| names::from_attr(&event.attr));
            }
        }
        let events = Events::new(std::mem::take(&mut self.events));
        Ok((events.map_err(|cause| Error::damaged(offset, cause))?, formats))
    }
}
