//! No two modules of a crate in this workspace depend on each other. A module may use its parent, and the other way.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

use syn::{ItemMod, ItemUse, UseTree, visit::Visit};

/// A module's or an item's names, from the crate's root.
type Names = Vec<String>;

/// The paths that each module names, and whether by `use`.
#[derive(Default)]
struct Crate {
    paths: BTreeMap<Names, Vec<(Names, bool)>>,
    /// The words of each module's source, to tell which of several globs brings a name in.
    words: BTreeMap<Names, BTreeSet<String>>,
    current: Names,
}

impl Crate {
    fn read(&mut self, module: Names, source: &str) {
        let words = source.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
        self.words.insert(module.clone(), words.map(str::to_owned).collect());
        self.paths.entry(module.clone()).or_default();
        self.current = module;
        self.visit_file(&syn::parse_file(source).unwrap());
    }

    fn read_folder(&mut self, module: &Names, folder: &Path) {
        for path in folder.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
            let name = path.file_stem().unwrap().to_str().unwrap();
            let child = [&module[..], &[name.to_owned()]].concat();
            match name {
                "bin" | "tests" => {}
                _ if path.is_dir() => self.read_folder(&child, &path),
                _ if path.extension().is_none_or(|extension| extension != "rs") => {}
                "lib" | "main" | "mod" => self.read(module.clone(), &fs::read_to_string(path).unwrap()),
                _ => self.read(child, &fs::read_to_string(path).unwrap()),
            }
        }
    }

    fn add(&mut self, path: Names, is_use: bool) {
        self.paths.entry(self.current.clone()).or_default().push((path, is_use));
    }

    fn add_tree(&mut self, prefix: &[String], tree: &UseTree) {
        let with = |name: &dyn ToString| [prefix, &[name.to_string()]].concat();
        match tree {
            UseTree::Path(path) => self.add_tree(&with(&path.ident), &path.tree),
            UseTree::Name(name) => self.add(with(&name.ident), true),
            UseTree::Rename(rename) => self.add(with(&rename.ident), true),
            UseTree::Glob(_) => self.add(with(&"*"), true),
            UseTree::Group(group) => group.items.iter().for_each(|tree| self.add_tree(prefix, tree)),
        }
    }

    /// The module that defines what `path` names in `module`, through any re-exports.
    fn owner(&self, module: &[String], path: &[String], depth: usize) -> Names {
        // The bound ends `use log::log` and its like.
        let (Some((first, rest)), ..20) = (path.split_first(), depth) else { return module.to_vec() };
        let child = [module, std::slice::from_ref(first)].concat();
        match first.as_str() {
            "crate" => self.owner(&[], rest, depth),
            "super" => self.owner(&module[..module.len() - 1], rest, depth),
            "self" | "*" => self.owner(module, rest, depth),
            _ if self.paths.contains_key(&child) => self.owner(&child, rest, depth),
            _ => {
                let mut uses = self.paths[module].iter().filter(|(_, is_use)| *is_use).map(|(path, _)| path);
                let named = uses.clone().find(|path| path.len() > 1 && path.last() == Some(first)).cloned();
                let globbed = uses.find_map(|glob| {
                    let from = glob.strip_suffix(&["*".to_owned()])?;
                    let has_it = self.words.get(&[module, from].concat())?.contains(first);
                    has_it.then(|| [from, std::slice::from_ref(first)].concat())
                });
                named.or(globbed).map_or(module.to_vec(), |to| self.owner(module, &[&to, rest].concat(), depth + 1))
            }
        }
    }

    /// Each dependency between siblings that is part of a cycle.
    fn cycles(&self) -> Vec<String> {
        let mut edges = BTreeSet::new();
        for (module, paths) in &self.paths {
            for owner in paths.iter().map(|(path, _)| self.owner(module, path, 0)) {
                if let Some(fork) = module.iter().zip(&owner).position(|(left, right)| left != right) {
                    edges.insert((module[..=fork].join("::"), owner[..=fork].join("::")));
                }
            }
        }
        let reaches = |from: &String, goal: &String| {
            let (mut seen, mut next) = (BTreeSet::new(), vec![from]);
            while let Some(module) = next.pop() {
                next.extend(edges.iter().filter(|(from, to)| from == module && seen.insert(to)).map(|(_, to)| to));
            }
            seen.contains(goal)
        };
        edges.iter().filter(|(from, to)| reaches(to, from)).map(|(from, to)| format!("{from} -> {to}")).collect()
    }
}

impl Visit<'_> for Crate {
    fn visit_item_use(&mut self, item: &ItemUse) {
        self.add_tree(&[], &item.tree);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        if path.segments.len() > 1 {
            self.add(path.segments.iter().map(|segment| segment.ident.to_string()).collect(), false);
        }
        syn::visit::visit_path(self, path);
    }

    fn visit_item_mod(&mut self, item: &ItemMod) {
        // Unit tests may use anything.
        if item.content.is_some() && !item.attrs.iter().any(|attribute| attribute.path().is_ident("cfg")) {
            self.current.push(item.ident.to_string());
            self.paths.entry(self.current.clone()).or_default();
            syn::visit::visit_item_mod(self, item);
            self.current.pop();
        }
    }
}

#[test]
fn no_crate_has_a_cycle_between_its_modules() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let crates = root.join("crates").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let mut cycles = Vec::new();
    for folder in crates.chain([root.join("k8s-tests")]) {
        let name = folder.file_name().unwrap().to_str().unwrap();
        let mut modules = Crate::default();
        modules.read_folder(&Names::new(), &folder.join("src"));
        cycles.extend(modules.cycles().iter().map(|edge| format!("{name}: {edge}")));
    }
    assert!(cycles.is_empty(), "these imports form cycles:\n{}", cycles.join("\n"));
}

#[test]
fn a_cycle_is_found_through_a_child_a_re_export_and_a_third_module() {
    let cycles = |last: &str| {
        let (mut modules, source) = (Crate::default(), "mod a { mod inner { use crate::B; } } pub use b::B;");
        modules.read(Names::new(), &format!("{source} mod b {{ fn f() {{ super::c::g() }} }} mod c {{ {last} }}"));
        modules.cycles()
    };
    assert_eq!(cycles("use crate::{a::inner, Root};"), ["a -> b", "b -> c", "c -> a"]);
    assert_eq!(cycles("use crate::Root;"), [""; 0]);
}
