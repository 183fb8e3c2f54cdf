from backtrail import Agent, Call, Reply, Review, check, tool


async def test_a_run_that_fails_the_same_check_is_no_proof_of_a_fix(engine):
    @tool(effect="read")
    def lookup() -> None:
        raise KeyError("amount")

    @check
    def paid(run):
        return run.input == "good"

    def model(run):
        crashes = run.input == "crash" and not run.steps
        return Reply(calls=[Call("lookup")]) if crashes else Reply(answer="Done.")

    agent, review = Agent("a", model, tools=[lookup], checks=[paid]), Review(engine)
    await engine.run(agent, "bad")
    [mode] = await review.modes()
    await review.resolve(mode.id)
    await engine.run(agent, "crash")
    await engine.run(agent, "good")
    assert (await review.mode(mode.id)).resolution.runs_since == 1
