fn main() {
    ferrule_link::link_plugin();
}
