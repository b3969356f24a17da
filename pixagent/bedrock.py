"""Amazon Bedrock's preset."""

from pixagent import agent
from pixagent.models import BedrockModel

__all__ = ["Agent", "BedrockModel"]


class Agent(agent.Agent):
    """An agent on Amazon Bedrock. It reads `AWS_REGION` and boto3's usual credentials."""

    default_model = "bedrock/global.anthropic.claude-haiku-5-5"
