fn main() {
    geminga::main()
}
