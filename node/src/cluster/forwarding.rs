//! Calls to other nodes' gRPC ports, on a client's behalf.

use std::collections::HashMap;
use std::sync::Arc;

use geminga_proto::Result;
use geminga_proto::transport::{Channel, Dialer, MAX_FRAME_BYTES};
use geminga_proto::v1::admin_client::AdminClient;
use geminga_raft::NodeId;
use parking_lot::Mutex;

use super::LiveNode;
use crate::auth::{Authenticator, Caller};

/// Says that a request has reached the node that is to answer it, and goes no further.
pub const FORWARDED_HEADER: &str = "geminga-forwarded";

pub struct Forwarding {
    me: NodeId,
    auth: Arc<Authenticator>,
    pub dialer: Dialer,
    /// Each with the address that it dials.
    channels: Mutex<HashMap<NodeId, (String, tonic::transport::Channel)>>,
}

impl Forwarding {
    pub fn new(me: NodeId, auth: Arc<Authenticator>, dialer: Dialer) -> Self {
        Self { me, auth, dialer, channels: Mutex::default() }
    }

    /// With connections of its own, so that streams which are held up on them hold up no others.
    pub fn apart(&self) -> Self {
        Self::new(self.me, self.auth.clone(), self.dialer.clone())
    }

    /// `None` for this node.
    pub fn channel_to(&self, node: LiveNode, caller: &Caller) -> Result<Option<Channel>> {
        (node.session.node != self.me).then(|| self.channel_to_any(node, caller)).transpose()
    }

    pub fn channel_to_any(&self, node: LiveNode, caller: &Caller) -> Result<Channel> {
        let (id, address) = (node.session.node, node.info.grpc_address);
        let mut channels = self.channels.lock();
        if channels.get(&id).is_none_or(|(dialled, _)| *dialled != address) {
            let channel = self.dialer.channel(&address)?;
            channels.insert(id, (address, channel));
        }
        Ok(self.auth.bearer_for(caller).on(channels[&id].1.clone()))
    }
}

pub fn admin_stub(channel: Channel) -> AdminClient<Channel> {
    AdminClient::new(channel).max_decoding_message_size(MAX_FRAME_BYTES)
}

pub fn forwarded<T>(message: T) -> tonic::Request<T> {
    let mut request = tonic::Request::new(message);
    request.metadata_mut().insert(FORWARDED_HEADER, 1.into());
    request
}
