#include "formats/base/secrets.hpp"

#include <doctest/doctest.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <sstream>

#include "tests/unit/support.hpp"

namespace optap::test {
namespace {

/// The words are separated by "^".
std::string with_masks(const std::string& command) {
  std::vector<std::string> words;
  std::istringstream in(command);
  for (std::string word; std::getline(in, word, '^');) words.push_back(word);
  return fmt::format("{}", fmt::join(text::mask_secrets(words), "^"));
}

TEST_CASE("a secret is masked in every usual spelling, and nothing beside it") {
  // The secret stands in the place of "%".
  for (const std::string command : {
           "train.py^--hf-token^%^--lr^3",
           "--api_key=%^-password^%^--dbPass^%^--client-secret=%^--key^%^--hftoken^%",
           "wandb.apiKey=%^+logger.token=%^WANDB.API_KEY^%^--api-keys^%",
           "env^HF_TOKEN=%^PGPASSWORD=%^AWS_SECRET_ACCESS_KEY=%^AWS_ACCESS_KEY_ID=%^TOKEN_2=%^ls",
           "--openaikey^%^--masterkey^%^--encryptionkey^%^--sshpass^%^--dbpwd=%^--dbpw^%",
           "--tokens^%^--keys^%^--primary-key^%^--cache-token^%^--target-token^%",
           "--credentials-json^%^--max-tokens^%^--tokenizer-key^%",
           "--api-keys^%^%^%^train.py^data^--api-key^%^%^-v^x^WANDB.KEY^%^SOLVER.LR^3",
           "sh^-c^a --api-keys % '%' \\\n % --lr 3; b --keys % % >log; c --key % d.py\ne",
           "python^-c^run(['a', '--api-keys', '%', '%'], check=1)",
           "me:%@tcp(host)/db^--dsn=me:%@host^sh^-c^a https://host/b me:%@host c@d",
           "--export=ALL,HF_TOKEN=%^--env^OPENAI_API_KEY=%",
           "bash^-lc^HF_TOKEN=% python a.py --token % --lr 3; export KEY='%' && b --secret=\"%\" c",
           "sh^-c^a --token \\\n % | curl -H 'Authorization: Bearer %' -d 'x'",
           "python^-c^login(token='%', x=1); os.environ[\"HF_TOKEN\"] = \"%\"; password = '%'",
           "python^-c^run(['a', '--api-key', '%', '--lr', '3']); setdefault('HF_TOKEN', '%')",
           R"(--config^{"auth": {"user": "me", "apiKey": "%"}, "password":"%", "lr": 3})",
           R"(sh^-c^a --config "{\"token\": \"%\", \"lr\": 3}")",
           "--config^{token: %, lr: 3}",
           "--db^postgres://me:%@host:5432/db^https://%@github.com/a/b^redis://:%@host",
           "https://host/a?x=1&access_token=%&y=2^https://host/a?X-Amz-Signature=%",
       }) {
    for (const std::string secret : {"s3cr3t", "12345678x", "a+b=c!"}) {
      std::string given;
      std::string expected;
      for (const char byte : command) {
        given += byte == '%' ? secret : std::string(1, byte);
        expected += byte == '%' ? "***" : std::string(1, byte);
      }
      CHECK(with_masks(given) == expected);
      CHECK(with_masks(expected) == expected);
    }
  }
}

TEST_CASE("no part of an awkward secret is left") {
  CHECK(with_masks("--password^1234^--password=a b,c;d^--token^-xyz") ==
        "--password^***^--password=***^--token^***");
  CHECK(with_masks("sh^-c^PASS=a,b\\ c'd e'f ls --key 'a b' c") ==
        "sh^-c^PASS=*** ls --key '***' ***");
  CHECK(with_masks("--db-password-prod^123456^--token-prod^123456^--max-secret^1") ==
        "--db-password-prod^***^--token-prod^***^--max-secret^***");
  CHECK(
      with_masks("https://u:12/x@h/a^https://u:123#x@h^u:key=x@h^https://t:@h^https://t@h:1/@a") ==
      "https://u:***@h/a^https://u:***@h^u:***^https://***@h^https://***@h:***@a");
  CHECK(with_masks("https://h:80/a?token=x@y") == "https://h:***");
  CHECK(with_masks(R"({"key": "a\"b", "api_keys": ["c", "d"]})") ==
        R"({"key": "***", "api_keys": [***]})");
  CHECK(with_masks("--config^auth:\n  password: x\n  lr: 3") ==
        "--config^auth:\n  *** ***\n  lr: 3");
  CHECK(with_masks("sh^-c^a keys.pth WANDB.KEY x 3") == "sh^-c^a keys.pth *** *** 3");
  CHECK(with_masks("--access-tokens^123456789012") == "--access-tokens^***");
  CHECK(with_masks("mysql://me:a/b@c@host/db") == "mysql://me:***@host/db");
  CHECK(with_masks("https://0123456789abcdef01234567:x-oauth-basic@host") == "https://***@host");
  CHECK(with_masks("-c^login('hf_" + std::string(34, 'A') + "')") == "-c^login('***')");
}

TEST_CASE("what is no secret stays") {
  for (const char* const command : {
           "--max-tokens^5^data^--train-tokens^3e11^--tokenizer^gpt2",
           "--max_new_tokens=5^--tokens-per-batch^8",
           "--pad-token^<pad>^--eos_token=</s>^--pad_token_id^0^--token-dropout^0.1",
           "--num-key-value-heads^8^--eos-token-id^50256^--keyword^cat^--passes^2",
           "--token-file^/a/b^--password-stdin^x^--use-auth-token^--lr^3^use_auth_token=True",
           "python^get_token.py^data^PWD=/home^--author^me",
           "bash^-c^python a.py --max-tokens 5 --use-auth-token --tokenizer gpt2",
           "python^-c^if key == 3: print(token, key)",
           "https://host/a@b^git@host:a/b^ssh://git@host/a^tcp://[::1]:29500^hf_models",
       })
    CHECK(with_masks(command) == command);
}

TEST_CASE("any scraps of a script can be masked") {
  constexpr std::string_view kScraps[] = {"token", "--key", "=", ":", "://", "@", "'", "\"",
                                          "\\",    " ",     "[", "]", "{",   ",", "a", "Bearer"};
  Random random(1);
  for (int trial = 0; trial < 5000; ++trial) {
    std::string word;
    for (auto left = random.below(9); left > 0; --left)
      word += kScraps[random.below(std::size(kScraps))];
    REQUIRE(with_masks("-c^" + word + "^--token^x").ends_with("^--token^***"));
  }
}

}  // namespace
}  // namespace optap::test
