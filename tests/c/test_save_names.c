/* The parsers that decide what a save may delete: of names, and of S3's listings. */
#include <stdio.h>

#include "remote/stores/s3/listing.h"
#include "save/mark.h"
#include "support/files.h"

#define ROUNDS 2000

static uint32_t random_word(uint64_t *random)
{
    return (uint32_t)random_below(random, (uint64_t)1 << random_below(random, 33));
}

static void a_shards_name_gives_back_its_token_and_no_other_name_has_one(void **state)
{
    (void)state;
    static const char *const others[] = {"",
                                         "model-00001-of-00002.safetensors",
                                         "model-202601011200-00001-of-00002.safetensors",
                                         "model-3fa9c1d07b5-00001-of-00002.safetensors",
                                         "model-3fa9c1d07b522-00001-of-00002.safetensors",
                                         "model-3fa9c1d07b52-1-of-2.safetensors",
                                         "3fa9c1d07b52-00001-of-00002.safetensors",
                                         "model-3fa9c1d07b52-00001-of-00002.safetensors.old"};
    for (size_t i = 0; i < HR_COUNT_OF(others); i++) {
        assert_int_equal(hr_shard_token(others[i]), HR_NO_TOKEN);
    }
    uint64_t random = test_seed();
    for (int round = 0; round < ROUNDS; round++) {
        uint64_t folder = random_below(&random, UINT64_MAX);
        uint64_t token = hr_token_new(folder, round % 2);
        char name[NAME_MAX + 1];
        hr_shard_name("a-1-", token, random_word(&random), random_word(&random), name);
        assert_int_equal(hr_shard_token(name), token);
        assert_int_equal(hr_token_is_native(token, folder), round % 2);
    }
}

static void only_a_name_that_a_mark_would_have_is_a_mark(void **state)
{
    (void)state;
    uint64_t random = test_seed();
    for (int round = 0; round < ROUNDS; round++) {
        struct hr_mark mark = {(enum hr_mark_kind)(round % HR_MARK_KIND_COUNT),
                               random_word(&random),
                               {random_word(&random), random_word(&random), random_word(&random)},
                               hr_token_new(0, false)};
        char name[NAME_MAX + 1];
        char again[NAME_MAX + 1];
        hr_mark_name(&mark, name);
        struct hr_mark parsed;
        assert_true(hr_mark_parse(name, &parsed));
        assert_memory_equal(&parsed.process, &mark.process, sizeof mark.process);
        assert_true(parsed.kind == mark.kind && parsed.key == mark.key &&
                    parsed.token == mark.token);
        name[random_below(&random, strlen(name))] = "\0 -.x0+"[round % 7];
        if (hr_mark_parse(name, &parsed)) {
            hr_mark_name(&parsed, again);
            assert_string_equal(again, name);
        }
    }
}

static int add_key(void *keys, const struct hr_bucket_entry *entry)
{
    hr_text_add(keys, entry->key);
    hr_text_add(keys, entry->modified == 1767225600 * HR_SECOND ? "|" : "?");
    return 0;
}

static void a_listing_gives_its_keys_as_they_are_and_a_cut_one_fails(void **state)
{
    (void)state;
    static const char *const pieces[][2] = {
        {"a", "a"},      {" +%2F", " +%2F"}, {"&", "&amp;"},  {"</Key>", "&lt;/Key&gt;"},
        {"\"", "&#34;"}, {"\r", "&#xD;"},    {"'", "&apos;"}, {"\xC3\xA9", "&#233;"}};
    uint64_t random = test_seed();
    for (int round = 0; round < ROUNDS; round++) {
        struct hr_text xml = {0};
        struct hr_text expected = {0};
        struct hr_text keys = {0};
        struct hr_text next = {0};
        hr_text_add(&xml, "<ListBucketResult xmlns=\"x\"><Prefix>p</Prefix>");
        for (uint64_t count = 1 + random_below(&random, 3); count > 0; count--) {
            hr_text_add(&xml, "<Contents><Key>p");
            hr_text_add(&expected, "p");
            for (uint64_t length = random_below(&random, 5); length > 0; length--) {
                const char *const *piece = pieces[random_below(&random, HR_COUNT_OF(pieces))];
                hr_text_add(&expected, piece[0]);
                hr_text_add(&xml, piece[1]);
            }
            hr_text_add(&expected, "|");
            hr_text_add(&xml,
                        "</Key><LastModified>2026-01-01T00:00:00.000Z</LastModified></Contents>");
        }
        hr_text_add(&xml, "<IsTruncated>true</IsTruncated><NextContinuationToken>a/&amp;="
                          "</NextContinuationToken></ListBucketResult>");
        struct hr_bucket_query query = {.prefix = "p", .visit = add_key, .argument = &keys};
        assert_ok(hr_bucket_parse_page(xml.data, &query, &next));
        assert_string_equal(keys.data, expected.data);
        assert_string_equal(
            next.data,
            "continuation-token=a%2F%26%3D&delimiter=%2F&encoding-type=url&list-type=2&prefix=p");
        xml.data[random_below(&random, xml.length)] = "<>&;#/"[round % 6];
        int rc = hr_bucket_parse_page(xml.data, &query, &next);
        assert_true(rc == 0 || rc == -EPROTO);
        xml.data[random_below(&random, xml.length)] = '\0';
        assert_int_equal(hr_bucket_parse_page(xml.data, &query, &next), -EPROTO);
        free(xml.data);
        free(expected.data);
        free(keys.data);
        free(next.data);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_shards_name_gives_back_its_token_and_no_other_name_has_one),
        cmocka_unit_test(only_a_name_that_a_mark_would_have_is_a_mark),
        cmocka_unit_test(a_listing_gives_its_keys_as_they_are_and_a_cut_one_fails),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
