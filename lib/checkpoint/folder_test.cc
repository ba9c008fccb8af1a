#include "lib/checkpoint/folder.h"

#include <fcntl.h>

#include <fstream>
#include <string>

#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace ptlaunch::checkpoint {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

class FolderTest : public testing::Test {
 protected:
  FolderTest() { slot.Append(std::string("abc")); }

  bool Save(const Draft& draft, int first_rank, int end_rank) const {
    for (int rank = first_rank; rank < end_rank; ++rank)
      folder.Write(draft, rank, slot, slot.Scan());
    return folder.Commit(draft, /*keep=*/1);
  }

  const fs::path path =
      fs::path(testing::TempDir()) / testing::UnitTest::GetInstance()->current_test_info()->name();
  const Folder folder{path};
  const File slot = File::InMemory();
};

TEST_F(FolderTest, AStepNeedsEveryPartOfOneSave) {
  EXPECT_FALSE(Save({5, 70, "a"}, 0, 69));
  EXPECT_FALSE(Save({5, 70, "b"}, 69, 70));
  EXPECT_THAT(folder.Steps(), ElementsAre());
  EXPECT_TRUE(Save({5, 70, "a"}, 69, 70));
  EXPECT_THAT(folder.Steps(), ElementsAre(5));
  // As `printf abc | xxhsum -H3` prints it.
  EXPECT_EQ(ReadManifest(folder.PathOf(5)).parts.at(69).checksum, 0x78af5f94892f3950);
}

TEST_F(FolderTest, ASmallerWorldVerifiesEveryFile) {
  Save({1, 5, "a"}, 0, 5);
  std::ofstream(folder.PathOf(1) / PartName(4)) << "abd";
  folder.Verify(1, 1, 1, 2);
  EXPECT_THROW(folder.Verify(1, 0, 1, 2), Damaged);
}

TEST_F(FolderTest, ADamagedSlotIsNotWritten) {
  EXPECT_THROW(folder.Write({1, 1, "a"}, 0, slot, {3, 0}), Damaged);
  EXPECT_FALSE(folder.Commit({1, 1, "a"}, 1));
}

TEST_F(FolderTest, AnotherProgramsStepsAreNeitherPrunedNorReplaced) {
  fs::create_directories(folder.PathOf(1) / "theirs");
  EXPECT_THAT([&] { Save({1, 1, "a"}, 0, 1); },
              ThrowsMessage<std::system_error>(HasSubstr("in the way")));
  Save({2, 1, "b"}, 0, 1);
  Save({3, 1, "c"}, 0, 1);
  EXPECT_THAT(folder.Steps(), ElementsAre(3, 1));
}

// Users have files of this form, so the text must stay as it is.
TEST_F(FolderTest, ReadsVersion1AndNamesALaterVersion) {
  Save({7, 1, "a"}, 0, 1);
  const auto write = [&](int version) {
    std::ofstream(folder.PathOf(7) / kManifestName)
        << R"({"format": "ptlaunch checkpoint", "version": )" << version
        << R"(, "step": 7, "id": "x", "world_size": 1, "files": [)"
        << R"({"name": "rank-00000.safetensors", "size": 3, "xxh3_64": "78af5f94892f3950"}]})";
  };
  write(1);
  folder.Verify(7, 0, 1, 1);
  write(2);
  EXPECT_THAT([&] { folder.Verify(7, 0, 1, 1); }, ThrowsMessage<Damaged>(HasSubstr("version 2")));
}

}  // namespace
}  // namespace ptlaunch::checkpoint
