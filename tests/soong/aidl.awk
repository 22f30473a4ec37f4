# Prints the signatures that AOSP's aidl gives one package in Rust. Its input is the package's
# files, with comments removed and one declaration on each line. It knows only the AIDL in use.

function unknown(what) {
    print "aidl.awk does not know " what >"/dev/stderr"
    exit 1
}

function owned(type) {
    if (type == "byte[]") return "Vec<u8>"
    if (sub(/\[\]$/, "", type)) return "Vec<" owned(type) ">"
    if (type in scalars) return scalars[type]
    if (type == "String") return type
    if (type == "ParcelFileDescriptor") return "binder::" type
    if (type ~ /^I[A-Z]/) return "binder::Strong<dyn super::" type "::" type ">"
    if (type ~ /^[A-Z][A-Za-z]*$/) return "super::" type "::" type
    unknown("the type " type)
}

function borrowed(type) {
    if (sub(/\[\]$/, "", type)) return "&[" owned(type) "]"
    if (type in scalars) return scalars[type]
    return type == "String" ? "&str" : "&" owned(type)
}

function parameters(list,    count, each, at, nullable, words, type, text) {
    count = split(list, each, ",")
    for (at = 1; at <= count; at++) {
        nullable = sub(/@nullable /, "", each[at])
        sub(/^ *in /, "", each[at])
        if (split(each[at], words, " ") != 2) unknown("the parameter " each[at])
        type = borrowed(words[1])
        text = text ", _: " (nullable ? "Option<" type ">" : type)
    }
    return text
}

BEGIN {
    split("void () boolean bool int i32 long i64 float f32 double f64", pairs, " ")
    for (at = 1; at in pairs; at += 2) scalars[pairs[at]] = pairs[at + 1]
    print "pub mod aidl {"
}

{ gsub(/@utf8InCpp |oneway /, "") }

NF == 0 || $1 == "import" { next }

$1 == "package" {
    if (!depth) {
        depth = split($2, path, ".")
        for (at = 1; at <= depth; at++) print "pub mod " path[at] " {"
    }
    next
}

$1 == "parcelable" || $1 == "interface" {
    kind = $1
    name = $2
    members = ""
    print "pub mod " name " {"
    next
}

$1 == "const" {
    print "pub const " $3 ": " owned($2) " = " $5 ";"
    next
}

# A parcelable is neither Clone nor PartialEq unless its AIDL asks.
$1 == "}" && kind == "parcelable" {
    print "#[derive(Debug, Default)] pub struct " name " {\n" members "}}"
    next
}

$1 == "}" {
    native = "Bn" substr(name, 2)
    print "pub trait " name ": binder::Interface + Send {\n" members "}"
    print "impl binder::FromIBinder for dyn " name " {}"
    print "pub struct " native "(());"
    print "impl binder::binder_impl::Remotable for " native " {}"
    print "impl " native " { pub fn new_binder<T: " name " + Sync + Send + 'static>"
    print "(_: T, _: binder::BinderFeatures) -> binder::Strong<dyn " name "> { unimplemented!() } }}"
    next
}

kind == "parcelable" {
    members = members "pub r#" $2 ": " owned($1) ",\n"
    next
}

{
    split($0, parts, /[()]/)
    if (split(parts[1], head, " ") != 2) unknown("the method " $0)
    members = members "fn r#" head[2] "(&self" parameters(parts[2]) ") -> binder::Result<" owned(head[1]) ">;\n"
}

END { for (at = 0; at <= depth; at++) print "}" }
