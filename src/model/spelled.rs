//! Enums that are stored or shown as words, each word spelled once.

/// Declares the enum with `name`, `named` and `Display`.
macro_rules! spelled {
    ($(#[$about:meta])* $scope:vis enum $kind:ident {
        $($(#[$note:meta])* $variant:ident = $word:literal),+ $(,)?
    }) => {
        $(#[$about])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        $scope enum $kind { $($(#[$note])* $variant),+ }

        // Some are only written, and some only read.
        #[allow(dead_code)]
        impl $kind {
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $word),+ }
            }

            pub fn named(word: &str) -> Option<Self> {
                match word { $($word => Some(Self::$variant),)+ _ => None }
            }
        }

        impl std::fmt::Display for $kind {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.name())
            }
        }
    };
}

pub(crate) use spelled;
