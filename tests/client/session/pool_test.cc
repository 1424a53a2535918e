#include "envring/pool.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>
#include <vector>

#include <gmock/gmock.h>

namespace envring {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

// The probe's actions.
constexpr int64_t kThrow = 1, kAbort = 2, kHang = 3, kDawdle = 4;

std::vector<double> trajectory(const std::string& id, Options options, uint32_t workers,
                               int steps) {
  options.workers = workers;
  Pool pool(id, 9, options);
  pool.reset(3);
  std::vector<double> seen;
  const size_t size = 9 * pool.action_space().size;
  for (int i = 0; i < steps; ++i) {
    if (pool.action_space().kind == Space::Kind::kDiscrete) {
      pool.step(std::vector<int64_t>(size));
    } else {
      pool.step(std::vector<float>(size, 0.25F * static_cast<float>(i % 5)));
    }
    std::ranges::copy(pool.observations<double>(), std::back_inserter(seen));
    std::ranges::copy(pool.rewards(), std::back_inserter(seen));
  }
  return seen;
}

TEST(Pool, ContinuesFromASnapshotOfEnvsWithTheirOwnKwargsAndParameters) {
  const Options options{.per_env_kwargs = {{}, {{"reset_noise_scale", 0.0}}}};
  Pool first("Hopper-v5", 2, options), second("Hopper-v5", 2, options);
  const std::vector<float> actions(6, 0.5F);
  first.set_parameters(0, {{"gravity", {0, 0, -2}}});
  first.reset(1);
  EXPECT_EQ(first.observations<double>()[11], 1.25);
  first.step(actions);
  const std::optional<double> position = first.info(0, "x_position");
  second.restore(first.snapshot());
  EXPECT_EQ(first.info(0, "x_position"), position.value());
  EXPECT_THAT(second.get_parameters(0).at("gravity"), ElementsAre(0, 0, -2));
  for (int i = 0; i < 60; ++i) {
    ASSERT_TRUE(std::ranges::equal(first.observations<double>(), second.observations<double>()));
    ASSERT_TRUE(std::ranges::equal(first.rewards(), second.rewards()));
    first.step(actions);
    second.step(actions);
  }
  EXPECT_THAT([&] { second.restore("ENVRSNAP"); },
              ThrowsMessage<std::invalid_argument>(HasSubstr("truncated")));
}

TEST(Pool, StepsPythonEnvs) {
  Pool pool("Blackjack-v1", 3, {.backend = Backend::kPython});
  EXPECT_EQ(pool.backend(), Backend::kPython);
  ASSERT_EQ(pool.observation_spaces().size(), 3);
  pool.reset(0);
  EXPECT_THAT(pool.observations<int64_t>(1), testing::Each(testing::Gt(0)));  // the dealer's card
  pool.step(std::vector<int64_t>(3));                                         // all stick
  EXPECT_THAT(pool.terminated(), testing::Each(1));
}

TEST(Pool, FallsBackToPythonAndAsksBeforeItUnpickles) {
  Pool pool("CarRacing-v3", 1);
  EXPECT_EQ(pool.backend(), Backend::kPython);
  pool.reset(0);
  const std::string snapshot = pool.snapshot();
  EXPECT_THAT([&] { pool.restore(snapshot); },
              ThrowsMessage<std::invalid_argument>(HasSubstr("allow_pickle")));
  const std::vector<float> actions = {0, 1, 0};
  pool.step(actions);
  const double reward = pool.rewards()[0];
  pool.restore(snapshot, true);
  pool.step(actions);
  EXPECT_EQ(pool.rewards()[0], reward);
}

TEST(Pool, RefusesTheSnapshotOfAnotherModelInTheSameFile) {
  const std::string file = testing::TempDir() + "/pole-" + std::to_string(getpid()) + ".xml";
  const auto pool_with = [&](const char* damping) {
    std::ofstream(file) << "<mujoco><worldbody><body><joint name='a' type='slide' damping='"
                        << damping << "'/><geom size='1'/><body><joint/><geom size='1'/></body>"
                        << "</body></worldbody><actuator><motor joint='a' ctrlrange='-1 1'/>"
                        << "</actuator></mujoco>";
    return Pool("InvertedPendulum-v5", 1, {.kwargs = {{"xml_file", file}}});
  };
  Pool first = pool_with("1");
  first.reset(0);
  pool_with("1").restore(first.snapshot());
  EXPECT_THAT([&] { pool_with("2").restore(first.snapshot()); },
              ThrowsMessage<std::invalid_argument>(HasSubstr("another MuJoCo model")));
  std::filesystem::remove(file);
}

TEST(Pool, DescribesItsSpaces) {
  const Pool pool("Pendulum-v1", 2);
  EXPECT_EQ(pool.backend(), Backend::kNative);
  EXPECT_THAT(pool.observation_spaces().at(0).high, ElementsAre(1, 1, 8));
  EXPECT_THAT(pool.action_space().low, ElementsAre(-2));
  EXPECT_EQ(pool.action_space().type, ENVRING_FLOAT32);
}

TEST(Pool, GivesTheSameNumbersWithAnyNumberOfThreads) {
  const Options slow{.kwargs = {{"delay", 1e-4}}};
  EXPECT_EQ(trajectory(PROBE_ENV, slow, 1, 200), trajectory(PROBE_ENV, slow, 4, 200));
  EXPECT_EQ(trajectory("Hopper-v5", {}, 1, 60), trajectory("Hopper-v5", {}, 3, 60));
}

TEST(Pool, ResetsInTheStepAfterAnEpisodeEnds) {
  Pool pool(PROBE_ENV, 1, {.kwargs = {{"length", 1}}});
  pool.reset();
  pool.step(std::array<int64_t, 1>{});
  EXPECT_THAT(pool.terminated(), ElementsAre(1));
  EXPECT_EQ(pool.info(0, "steps"), 1);
  pool.step(std::array<int64_t, 1>{});
  EXPECT_THAT(pool.rewards(), ElementsAre(0));
  EXPECT_EQ(pool.observations<double>()[0], 0);
  EXPECT_EQ(pool.info(0, "steps"), std::nullopt);
}

TEST(Pool, KeepsTheFinalObservationUnderSameStepAutoreset) {
  Pool pool(PROBE_ENV, 1,
            {.kwargs = {{"max_episode_steps", 2}}, .autoreset = AutoresetMode::kSameStep});
  pool.reset();
  pool.step(std::array<int64_t, 1>{});
  EXPECT_TRUE(pool.final_observation<double>(0).empty());
  pool.step(std::array<int64_t, 1>{});
  EXPECT_THAT(pool.truncated(), ElementsAre(1));
  EXPECT_EQ(pool.final_observation<double>(0)[0], 2);
  EXPECT_EQ(pool.observations<double>()[0], 0);
}

TEST(Pool, RefusesBadInputBeforeAnyEnvMoves) {
  Pool pool(PROBE_ENV, 2);
  EXPECT_THAT([&] { pool.step(std::array<int64_t, 2>{}); },
              ThrowsMessage<Error>(HasSubstr("reset")));
  pool.reset();
  EXPECT_THROW(pool.step(std::array<int64_t, 3>{}), std::invalid_argument);
  EXPECT_THROW(pool.step(std::array<float, 2>{}), std::invalid_argument);
  EXPECT_THROW(pool.step(std::array<int64_t, 2>{0, -1}), std::invalid_argument);
  EXPECT_THROW(pool.step(std::array<int64_t, 2>{0, 5}), std::invalid_argument);
  EXPECT_THROW(pool.observations<float>(), std::invalid_argument);
  pool.step(std::array<int64_t, 2>{});
  EXPECT_THAT(pool.rewards(), ElementsAre(1, 1));
  pool.close();
  EXPECT_THAT([&] { pool.reset(); }, ThrowsMessage<Error>(HasSubstr("closed")));
}

TEST(Pool, NamesAnUnknownIdOrKwarg) {
  EXPECT_THAT([] { Pool("Nope-v0", 1, {.backend = Backend::kNative}); },
              ThrowsMessage<Error>(HasSubstr("Nope-v0")));
  EXPECT_THAT([] { Pool("CartPole-v1", 1, {.kwargs = {{"gravty", 1.0}}}); },
              ThrowsMessage<std::invalid_argument>(HasSubstr("gravty")));
  EXPECT_THROW(Pool("CartPole-v1", 0), std::invalid_argument);
}

TEST(Pool, RefusesASizeThatCannotFitInMemory) {
  EXPECT_THAT([] { Pool(PROBE_ENV, 10'000'000, {.kwargs = {{"ballast", 1e6}}}); },
              ThrowsMessage<Error>(HasSubstr("memory")));
}

TEST(Pool, StaysUsableAfterAnEnvThrows) {
  Pool pool(PROBE_ENV, 2);
  pool.reset();
  EXPECT_THAT([&] { pool.step(std::array<int64_t, 2>{0, kThrow}); },
              ThrowsMessage<Error>(HasSubstr("env 1: told to throw")));
  pool.step(std::array<int64_t, 2>{});
  EXPECT_THAT(pool.rewards(), ElementsAre(2, 1));
}

TEST(Pool, NamesTheSignalThatEndedItsWorker) {
  Pool pool(PROBE_ENV, 2);
  pool.reset();
  EXPECT_THAT([&] { pool.step(std::array<int64_t, 2>{kAbort, 0}); },
              ThrowsMessage<WorkerDied>(HasSubstr("SIGABRT")));
  EXPECT_THROW(pool.reset(), WorkerDied);
}

TEST(Pool, RestartsADeadOrStuckWorkerAndTruncatesItsEpisodes) {
  Pool pool(PROBE_ENV, 2, {.step_timeout = 1, .on_failure = OnFailure::kRestart});
  for (const int64_t fault : {kAbort, kHang, kThrow}) {
    pool.reset();
    pool.step(std::array<int64_t, 2>{});
    pool.step(std::array<int64_t, 2>{0, fault});
    EXPECT_THAT(pool.truncated(), ElementsAre(1, 1));
    EXPECT_EQ(pool.observations<double>()[0], 1);
    pool.step(std::array<int64_t, 2>{});
    pool.step(std::array<int64_t, 2>{});
    EXPECT_THAT(pool.rewards(), ElementsAre(1, 1));
  }
}

TEST(Pool, HandsOverTheFirstReadyWhileASlowEnvIsBusy) {
  Pool pool(PROBE_ENV, 2, {.kwargs = {{"delay", 1e-3}}, .workers = 2});
  pool.reset();
  pool.step(std::array<int64_t, 2>{});
  pool.send(std::array<int64_t, 2>{kDawdle, 0}, std::array<uint32_t, 2>{0, 1});
  EXPECT_THAT(pool.recv(1), ElementsAre(1));
  EXPECT_THROW(pool.send(std::array<int64_t, 1>{}, std::array<uint32_t, 1>{0}),
               std::invalid_argument);
  EXPECT_THROW(pool.recv(2), std::invalid_argument);
  EXPECT_THAT(pool.recv(1), ElementsAre(0));
  EXPECT_THAT(pool.rewards(), ElementsAre(2, 2));
}

}  // namespace
}  // namespace envring
