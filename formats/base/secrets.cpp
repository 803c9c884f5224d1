#include "formats/base/secrets.hpp"

#include <algorithm>
#include <cctype>
#include <cstdint>
#include <string_view>

namespace optap::text {
namespace {

constexpr std::string_view kMask = "***";
constexpr std::string_view kBlanks = " \t\r\n";
constexpr std::string_view kQuotes = "'\"";

// Each list is of words in lower case, with a space on either side.
constexpr std::string_view kSecretWords =
    " password passwords passwd passphrase secret secrets credential credentials creds apikey "
    "apikeys authorization bearer cookie ";
/// These also have other meanings, which a neighbouring word may show.
constexpr std::string_view kAmbiguousWords = " token key pass pwd pw auth pat jwt sig signature ";
constexpr std::string_view kAccessWords =
    " api access auth secret private license session refresh hf hub wandb aws github ";
/// Before an ambiguous word, as in --pad-token and --sort-key.
constexpr std::string_view kHarmlessQualifiers =
    " pad eos bos unk sep cls mask special stop start end image max min num n per next first last "
    "sort label text input output target metric column prompt cache primary public forward "
    "backward single two multi no ";
/// At the end of a name that is about a secret and does not hold it, as --token-file.
constexpr std::string_view kDescriptors =
    " file path dir name type env stdin len length size dim count limit budget mode method url "
    "column field py sh json yaml yml txt ";

bool is_listed(std::string_view list, std::string_view word) {
  return !word.empty() &&
         !std::ranges::search(list, ' ' + std::string(word) + ' ', {}, {}, [](unsigned char byte) {
            return std::tolower(byte);
          }).empty();
}

bool is_any_of(char byte, std::string_view set) {
  return set.find(byte) != std::string_view::npos;
}

bool is_alphanumeric(unsigned char byte) {
  return std::isalnum(byte) != 0;
}

bool is_in_name(char byte) {
  return is_alphanumeric(byte) || is_any_of(byte, "_-.");
}

/// "wandb.apiKey2" has "wandb", "api" and "key".
std::vector<std::string> words_of_name(std::string_view name) {
  std::vector<std::string> words;
  unsigned char before = 0;
  for (const unsigned char byte : name) {
    if (std::isalpha(byte) != 0) {
      if (std::isalpha(before) == 0 || (std::isupper(byte) != 0 && std::islower(before) != 0))
        words.emplace_back();
      words.back() += static_cast<char>(std::tolower(byte));
    }
    before = byte;
  }
  return words;
}

/// As "PGPASSWORD" and "hftoken" do, but not "monkey".
bool ends_like_secret(std::string_view word) {
  for (std::size_t split = 1; split < word.size(); ++split) {
    const std::string_view front = word.substr(0, split);
    const std::string_view back = word.substr(split);
    if (is_listed(kSecretWords, back) ||
        (back == "token" && !is_listed(kHarmlessQualifiers, front)) ||
        (back == "key" && is_listed(kAccessWords, front)))
      return true;
  }
  return false;
}

enum class Secrecy : std::uint8_t { none, unless_number, certain };

Secrecy secrecy_of(std::string_view name) {
  constexpr std::size_t kLongestName = 200;
  const std::vector<std::string> words =
      words_of_name(name.substr(name.size() - std::min(name.size(), kLongestName)));
  if (words.empty() || is_listed(kDescriptors, words.back()) || name == "PWD") return Secrecy::none;
  Secrecy found = Secrecy::none;
  for (std::size_t index = 0; index < words.size(); ++index) {
    const std::string& word = words[index];
    const std::string_view before = index > 0 ? words[index - 1] : std::string_view();
    const bool is_plural = word == "tokens" || word == "keys";
    if (is_listed(kSecretWords, word) || ends_like_secret(word) ||
        (is_plural && is_listed(kAccessWords, before)) ||
        (is_listed(kAmbiguousWords, word) && !is_listed(kHarmlessQualifiers, before)))
      found = index + 1 == words.size() ? Secrecy::certain : Secrecy::unless_number;
  }
  return found;
}

bool holds_secret(Secrecy secrecy, std::string_view value) {
  if (value.empty() || is_listed(" true false none null ", value)) return false;
  const bool is_number = value.find_first_not_of("0123456789.e-") == std::string_view::npos;
  return secrecy == Secrecy::certain || (secrecy == Secrecy::unless_number && !is_number);
}

bool is_option(std::string_view word) {
  return word.starts_with("--") || (word.size() == 2 && word[0] == '-');
}

/// The next word is the value of an option, and of a setting such as WANDB.API_KEY.
Secrecy secrecy_of_next_word(std::string_view name) {
  const Secrecy secrecy = secrecy_of(name);
  const bool is_setting =
      secrecy == Secrecy::certain && name.find_first_of("._") != std::string_view::npos;
  return name.starts_with('-') || is_setting ? secrecy : Secrecy::none;
}

bool is_known_token(std::string_view name) {
  constexpr std::size_t kShortestRandomPart = 24;
  for (const std::string_view prefix : {"hf_", "ghp_", "gho_", "ghs_", "github_pat_", "glpat-",
                                        "sk-", "xoxb-", "xoxp-", "wandb_v1_"}) {
    if (name.starts_with(prefix) && name.size() >= prefix.size() + kShortestRandomPart &&
        std::ranges::any_of(name, [](unsigned char byte) { return std::isupper(byte) != 0; }) &&
        name.find('.') == std::string_view::npos)
      return true;
  }
  return false;
}

/// Masks the secrets inside one word, which may be a shell script, Python or JSON. It knows none of
/// those languages, only how a name, a separator and a value stand together in all of them.
class WordMasker {
 public:
  /// Outside a script, a word that starts with `name=` has all its rest as the value.
  WordMasker(std::string_view word, bool is_script) : text_(word), is_script_(is_script) {}

  std::string masked() {
    while (place_ < text_.size()) {
      if (text_.substr(place_).starts_with("://")) {
        take_user_of_url();
      } else if (is_in_name(text_[place_])) {
        take_name();
      } else {
        if (is_any_of(text_[place_], "([{")) ++brackets_;
        if (is_any_of(text_[place_], ")]}") && brackets_ > 0) --brackets_;
        ++place_;
      }
    }
    return out_.append(text_.substr(copied_));
  }

 private:
  [[nodiscard]] char at(std::size_t index) const { return index < text_.size() ? text_[index] : 0; }
  [[nodiscard]] std::size_t after(std::size_t index, std::string_view set) const {
    return std::min(text_.find_first_not_of(set, index), text_.size());
  }
  [[nodiscard]] std::string_view part(std::size_t begin, std::size_t end) const {
    return text_.substr(begin, end - begin);
  }

  void mask(std::size_t begin, std::size_t end) {
    out_.append(part(copied_, begin)).append(kMask);
    place_ = copied_ = end;
  }

  void take_user_of_url() {
    constexpr std::size_t kLongestUser = 19;
    constexpr std::size_t kLongestUrl = 4096;
    const bool is_login = part(0, place_).ends_with("ssh");
    const std::size_t begin = place_ += 3;
    std::string_view url = text_.substr(begin, kLongestUrl);
    url = url.substr(0, url.find_first_of(" \t\n'\""));
    const std::string_view authority = url.substr(0, url.find_first_of("/?#"));
    const std::size_t colon = authority.find(':');
    std::size_t sign = authority.rfind('@');
    // What follows the colon is no port, so it is a password with a slash in it.
    if (sign == std::string_view::npos && colon != std::string_view::npos &&
        authority.find_first_not_of("0123456789", colon + 1) != std::string_view::npos)
      sign = url.rfind('@');
    if (sign == std::string_view::npos || (colon > sign && is_login)) return;
    // A user who stands alone, or has a long name, is a token.
    const bool is_name = colon + 1 < sign && colon <= kLongestUser && colon < sign;
    mask(is_name ? begin + colon + 1 : begin, begin + sign);
  }

  void take_name() {
    const std::size_t begin = place_;
    while (is_in_name(at(place_))) ++place_;
    const std::string_view name = part(begin, place_);
    if (is_known_token(name)) return mask(begin, place_);
    const Secrecy secrecy = secrecy_of(name);
    if (secrecy == Secrecy::none) return;
    if (begin == after(0, "+~") && at(place_) == '=' && !is_script_) {
      if (holds_secret(secrecy, text_.substr(place_ + 1))) mask(place_ + 1, text_.size());
      return;
    }
    // The name may stand in quotes and brackets, as in os.environ['NAME'] = VALUE.
    const std::size_t closed = after(place_, "\\'\"]");
    const std::size_t sign = after(closed, kBlanks);
    if (is_any_of(at(sign), "=:")) {
      if (at(sign + 1) != at(sign) && !text_.substr(sign).starts_with("://"))
        take_value(secrecy, after(sign + 1, kBlanks));
    } else if (closed > place_ && at(sign) == ',') {
      take_value(secrecy_of_next_word(name), after(sign + 1, kBlanks));
    } else if (sign > closed) {
      take_value(secrecy_of_next_word(name), after(sign, "\\ \t\r\n"));
    }
  }

  void take_value(Secrecy secrecy, std::size_t begin) {
    if (at(begin) == '{') return;  // Its own fields say which of them are secret.
    const std::size_t quote = after(begin, "\\[");
    const bool is_quoted = is_any_of(at(quote), kQuotes);
    std::size_t end = 0;
    if (is_quoted && at(begin) != '[') {
      end = closing_quote(part(begin, quote + 1), quote + 1);
      // A shell joins what follows the quote to the same word.
      const std::size_t rest = std::min(end + (quote + 1 - begin), text_.size());
      if (brackets_ == 0 && end_of_bare_value(rest) > rest) end = end_of_bare_value(rest);
      begin = quote + 1;
    } else if (at(begin) == '[') {
      end = std::min(text_.find(']', ++begin), text_.size());
    } else {
      end = end_of_bare_value(begin);
      if (is_listed(" bearer basic token ", part(begin, end)))
        end = end_of_bare_value(begin = after(end, kBlanks));
    }
    if (!is_option(part(begin, end)) && holds_secret(secrecy, part(begin, end))) mask(begin, end);
  }

  /// `quote` may have backslashes before it, as JSON inside a shell's quotes has.
  [[nodiscard]] std::size_t closing_quote(std::string_view quote, std::size_t index) const {
    while (index < text_.size() && !text_.substr(index).starts_with(quote))
      index += text_[index] == '\\' && quote != "'" ? 2 : 1;
    return std::min(index, text_.size());
  }

  [[nodiscard]] std::size_t end_of_bare_value(std::size_t index) const {
    const std::string_view ends = brackets_ > 0 ? " \t\r\n;&|,)]}" : " \t\r\n;&|";
    for (; index < text_.size() && !is_any_of(text_[index], ends); ++index) {
      if (text_[index] == '\\') {
        ++index;
      } else if (is_any_of(text_[index], kQuotes)) {
        // This quote closes one that stands around the name too.
        if (index + 1 == text_.size() || is_any_of(text_[index + 1], ends)) break;
        index = closing_quote(text_.substr(index, 1), index + 1);
      }
    }
    return std::min(index, text_.size());
  }

  std::string_view text_;
  bool is_script_;
  std::string out_;
  std::size_t copied_ = 0;  ///< `out_` stands for the text up to here.
  std::size_t place_ = 0;
  std::size_t brackets_ = 0;
};

}  // namespace

std::vector<std::string> mask_secrets(std::span<const std::string> command) {
  std::vector<std::string> masked;
  std::string_view before;
  for (const std::string& word : command) {
    const bool is_value = !is_option(word) && std::ranges::all_of(before, is_in_name) &&
                          holds_secret(secrecy_of_next_word(before), word);
    // The last of -c, -lc and the like.
    const bool is_script = before.starts_with('-') && before.ends_with('c') && before.size() <= 5 &&
                           !before.starts_with("--");
    masked.push_back(is_value ? std::string(kMask) : WordMasker(word, is_script).masked());
    before = word;
  }
  return masked;
}

}  // namespace optap::text
