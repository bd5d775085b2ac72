//! The `Admin` service.

use std::sync::Arc;

use geminga_proto::v1::admin_client::AdminClient;
use geminga_proto::{Error, transport, v1};
use tonic::{Request, Response};

use super::Answer;
use crate::broker::{Broker, Elsewhere};

pub struct Service(pub Arc<Broker>);

#[tonic::async_trait]
impl v1::admin_server::Admin for Service {
    async fn get_cluster_status(
        &self,
        _: Request<v1::GetClusterStatusRequest>,
    ) -> Answer<v1::ClusterStatus> {
        Ok(Response::new(self.0.cluster_status()?))
    }

    async fn create_topic(
        &self,
        request: Request<v1::CreateTopicRequest>,
    ) -> Answer<v1::CreateTopicResponse> {
        self.0.create_topic(&request.into_inner().topic.parse()?).await?;
        Ok(Response::new(v1::CreateTopicResponse {}))
    }

    async fn get_topic(&self, request: Request<v1::GetTopicRequest>) -> Answer<v1::Topic> {
        Ok(Response::new(self.0.describe_topic(&request.into_inner().topic.parse()?).await?))
    }

    async fn list_topics(
        &self,
        request: Request<v1::ListTopicsRequest>,
    ) -> Answer<v1::ListTopicsResponse> {
        let v1::ListTopicsRequest { namespace, page_token } = request.into_inner();
        Ok(Response::new(self.0.list_topics(&namespace.parse()?, &page_token).await?))
    }

    async fn unload_topic(
        &self,
        request: Request<v1::UnloadTopicRequest>,
    ) -> Answer<v1::UnloadTopicResponse> {
        let request = request.into_inner();
        if let Some(Elsewhere(owner)) = self.0.unload_topic(&request.topic.parse()?).await? {
            let channel = transport::endpoint(&owner.info.grpc_address)?.connect_lazy();
            (AdminClient::new(channel).unload_topic(request).await).map_err(|status| {
                Error::from(status).context(format_args!("node {}", owner.session.node))
            })?;
        }
        Ok(Response::new(v1::UnloadTopicResponse {}))
    }

    async fn set_retention(
        &self,
        request: Request<v1::SetRetentionRequest>,
    ) -> Answer<v1::SetRetentionResponse> {
        let v1::SetRetentionRequest { topic, seconds } = request.into_inner();
        self.0.set_retention(&topic.parse()?, seconds).await?;
        Ok(Response::new(v1::SetRetentionResponse {}))
    }
}
