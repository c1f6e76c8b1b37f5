//! The schedules that pricing passed over, as candidates of their own.

use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::{Candidates, Priced, Pricer};
use crate::Result;
use crate::cost::CostModel;
use crate::kernel::profile::Items;
use crate::kernel::{Cone, Drafts, Profile, Schedule};

/// Every distinct kernel of `cone` whose locals fit, cheapest first. With `wide`, there are also tiles that the menu
/// leaves out because they could never win.
pub(crate) fn schedules(
    cone: &Arc<Cone>,
    wide: bool,
    model: &dyn CostModel,
    profile: &Profile,
) -> Result<Vec<Arc<Priced>>> {
    let drafts = Drafts::new(cone, profile);
    let mut menu = drafts.menu(profile).concat();
    let whole = menu.first().filter(|_| wide && profile.forms.items == Items::Boxes).cloned();
    if let Some(whole) = whole.filter(|whole| drafts.kernel(whole, profile).is_some_and(|one| !one.has_scatter())) {
        for (axis, parts) in
            (0..whole.tile.len()).flat_map(|axis| profile.search.sampled_parts.iter().map(move |&parts| (axis, parts)))
        {
            let mut tile = whole.tile.clone();
            tile[axis] = tile[axis].div_ceil(parts);
            menu.push(Schedule { tile, ..whole.clone() });
        }
    }
    let (mut seen, mut all) = (FxHashSet::default(), Vec::new());
    for schedule in menu {
        let kernel = drafts.kernel(&schedule, profile).filter(|kernel| profile.has_room(kernel.local_bytes()));
        if let Some(kernel) = kernel.map(Arc::new).filter(|new| seen.insert(new.clone())) {
            all.push(Arc::new(Priced::scheduled(cone.clone(), schedule, kernel, model, profile)?));
        }
    }
    all.sort_by(|a, b| a.cost.total_cmp(&b.cost));
    Ok(all)
}

impl Candidates {
    /// Adds candidate `number` again, as `priced`. It shares memory wherever the original expects to.
    pub fn reprice(&mut self, number: usize, priced: Arc<Priced>, pricer: &Pricer<'_>) -> Result<usize> {
        let mut candidate = self.all[number].clone();
        candidate.reprice(priced, pricer)?;
        self.all.push(candidate);
        Ok(self.all.len() - 1)
    }
}
