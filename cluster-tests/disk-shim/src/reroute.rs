//! Sends peer traffic through the test's proxy, from an address that tells it who is calling.

use std::ffi::c_int;
use std::net::Ipv4Addr;

use libc::{sockaddr, sockaddr_in, socklen_t};

use crate::knob::{PEER_PORT, REROUTED_PORT};
use crate::real;

#[unsafe(no_mangle)]
unsafe extern "C" fn connect(fd: c_int, address: *const sockaddr, size: socklen_t) -> c_int {
    let own = std::env::var("SHIM_REROUTE").ok().and_then(|ip| ip.parse::<Ipv4Addr>().ok());
    // SAFETY: the type is libc's, and the caller's address is read only within its size.
    unsafe {
        let call =
            real!(c"connect" as unsafe extern "C" fn(c_int, *const sockaddr, socklen_t) -> c_int);
        let is_peer = |to: &sockaddr_in| {
            c_int::from(to.sin_family) == libc::AF_INET && to.sin_port == PEER_PORT.to_be()
        };
        let to = (size as usize == size_of::<sockaddr_in>())
            .then(|| address.cast::<sockaddr_in>().read_unaligned());
        let (Some(own), Some(mut to)) = (own, to.filter(is_peer)) else {
            return call(fd, address, size);
        };
        let mut from = sockaddr_in { sin_port: 0, ..to };
        from.sin_addr.s_addr = own.to_bits().to_be();
        to.sin_port = REROUTED_PORT.to_be();
        match libc::bind(fd, (&raw const from).cast(), size) {
            0 => call(fd, (&raw const to).cast(), size),
            failure => failure,
        }
    }
}
