"""What the conformance suite's server scenarios ask for, on the official Python SDK 2.x. The argument is a port."""

import sys

import anyio
from mcp import types
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.prompts.base import UserMessage

server = MCPServer("conforming", log_level="CRITICAL")
IMAGE = types.ImageContent(data="iVBORw0KGgo=", mime_type="image/png")
TEXT = types.TextContent(text="This is a simple text response for testing.")
STRING, OPTIONS = {"type": "string"}, ["option1", "option2", "option3"]
TITLED = [{"const": each, "title": each.title()} for each in OPTIONS]


def embedded(uri="test://embedded-resource"):
    return types.EmbeddedResource(resource=types.TextResourceContents(uri=uri, mime_type="text/plain", text="text"))


def tool(name):
    return server.tool(name=f"test_{name}", description=name, structured_output=False)


def gives(name, *content, is_error=False):
    tool(name)(lambda: types.CallToolResult(content=list(content), is_error=is_error))


gives("simple_text", TEXT)
gives("image_content", IMAGE)
gives("audio_content", types.AudioContent(data="UklGRg==", mime_type="audio/wav"))
gives("embedded_resource", embedded())
gives("multiple_content_types", TEXT, IMAGE, embedded())
gives("error_handling", TEXT, is_error=True)


@tool("logging_tool")
@tool("tool_with_logging")
async def with_logging(ctx: Context):
    for step in ("started", "processing data", "completed"):
        await ctx.info(f"Tool execution {step}")
        await anyio.sleep(0.05)
    return "logged"


@tool("tool_with_progress")
async def with_progress(ctx: Context):
    for amount in (0, 50, 100):
        await ctx.report_progress(amount, 100)
        await anyio.sleep(0.05)
    return "done"


@tool("trigger_tool_change")
async def change_tools(ctx: Context):
    await ctx.notify_tools_changed()
    return "changed"


@tool("trigger_prompt_change")
async def change_prompts(ctx: Context):
    await ctx.notify_prompts_changed()
    return "changed"


def question(key, properties):
    schema = {"type": "object", "properties": properties}
    asked = types.ElicitRequest(params=types.ElicitRequestFormParams(message=key, requested_schema=schema))
    return types.InputRequiredResult(input_requests={key: asked})


def asks(name, *keys, properties=None):
    """Add a tool that asks a question under each key in turn."""

    @tool(name)
    def ask(ctx: Context, message: str = "") -> str | types.InputRequiredResult:
        answered = [at for at, key in enumerate(keys, 1) if key in (ctx.input_responses or {})]
        left = keys[max(answered, default=0) :]
        return question(left[0], properties or {"name": STRING}) if left else f"Answered: {ctx.input_responses}"


asks("elicitation", "user", properties={"username": STRING, "email": STRING})
asks("streaming_elicitation", "user")
asks("input_required_result_elicitation", "user_name")
asks("input_required_result_request_state", "confirm")
asks("input_required_result_tampered_state", "confirm")
asks("input_required_result_multi_round", "step1", "step2")
DEFAULTS = {
    "name": {"type": "string", "default": "John Doe"},
    "age": {"type": "integer", "default": 30},
    "score": {"type": "number", "default": 95.5},
    "status": {"type": "string", "enum": ["active", "inactive", "pending"], "default": "active"},
    "verified": {"type": "boolean", "default": True},
}
asks("elicitation_sep1034_defaults", "defaults", properties=DEFAULTS)
ENUMS = {
    "untitledSingle": {**STRING, "enum": OPTIONS},
    "titledSingle": {**STRING, "oneOf": TITLED},
    "legacyEnum": {**STRING, "enum": OPTIONS, "enumNames": ["One", "Two", "Three"]},
    "untitledMulti": {"type": "array", "items": {**STRING, "enum": OPTIONS}},
    "titledMulti": {"type": "array", "items": {"anyOf": TITLED}},
}
asks("elicitation_sep1330_enums", "enums", properties=ENUMS)

server.resource("test://static-text", name="text", description="text")(lambda: "text")
server.resource("test://watched-resource", name="watched", description="watched")(lambda: "watched")
server.resource("test://static-binary", name="binary", description="binary", mime_type="image/png")(lambda: b"\x89PNG")


@server.resource("test://template/{id}/data", description="template")
def template(id: str):
    return f"Data for ID: {id}"


@server.prompt(description="simple")
def test_simple_prompt():
    return "This is a simple prompt for testing."


@server.prompt(description="with arguments")
def test_prompt_with_arguments(arg1: str, arg2: str):
    return f"Prompt with arguments: arg1='{arg1}', arg2='{arg2}'"


@server.prompt(description="with a resource")
def test_prompt_with_embedded_resource(resourceUri: str):
    return [UserMessage(embedded(resourceUri)), UserMessage(TEXT)]


@server.prompt(description="with an image")
def test_prompt_with_image():
    return [UserMessage(IMAGE), UserMessage(TEXT)]


@tool("input_required_result_list_roots")
def list_roots(ctx: Context) -> str | types.InputRequiredResult:
    asking = types.InputRequiredResult(input_requests={"client_roots": types.ListRootsRequest()})
    return f"Roots: {ctx.input_responses}" if ctx.input_responses else asking


@server.prompt(description="with a question")
def test_input_required_result_prompt(ctx: Context):
    return "answered" if ctx.input_responses else question("user_context", {"context": STRING})


@server.completion()
async def complete(ref, argument, context):
    return types.Completion(values=[f"{argument.value}is"])


server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
